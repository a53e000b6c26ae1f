"""ELMo (Peters et al. 2018): words read from their characters, and an LSTM language model in each direction."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.config import Config, option
from tfm.data.tokenizers.lexicon import CharacterEncoder
from tfm.errors import UserError
from tfm.layers.block import States
from tfm.layers.convolution import highest_responses
from tfm.layers.dropout import Seeds, dropout
from tfm.layers.embedding import vocabulary_loss
from tfm.layers.linear import Linear
from tfm.layers.lstm import Lstm
from tfm.layers.norm import LayerNorm
from tfm.layers.operations import PLAIN, Operations
from tfm.layers.pooling import summarised_at
from tfm.tokens import Tokens

CHARACTER_WIDTH = 16
WINDOW = 4  # the most characters that a filter sees


@dataclass(frozen=True, kw_only=True)
class ElmoConfig(Config):
    vocab_size: int = option(8000, "Words that the model predicts. It reads any word.", least=5)
    width: int = option(128, "Size of a word's state; each direction has half.", least=2)
    layers: int = option(2, "LSTMs in each direction.", least=1)
    cells: int = option(256, "Memory cells in each LSTM.", least=1)
    filters: int = option(128, f"Of the character CNN, which are 1 to {WINDOW} characters wide.", least=WINDOW)
    highways: int = option(2, "Highway layers above the CNN.", least=0)
    dropout: float = option(0.0, "On the input of each LSTM, and on the last states.", least=0, below=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % 2:
            raise UserError(f"--width must be even, for two directions, not {self.width}")

    @property
    def filters_by_size(self) -> list[int]:
        return [(self.filters + n) // WINDOW for n in range(WINDOW)]


class Filters(nn.Module):
    """`count` filters, each of which reads `size` characters in a row."""

    size: int
    count: int
    operations: Operations = PLAIN

    @nn.compact
    def __call__(
        self, characters: Int[Array, "*batch characters"], table: Float[Array, "256 width"]
    ) -> Float[Array, "*batch count"]:
        kernel = self.param("kernel", nn.initializers.xavier_uniform(), (self.size * CHARACTER_WIDTH, self.count))
        bias = self.param("bias", nn.initializers.zeros, (self.count,))
        kernel = kernel.reshape(self.size, CHARACTER_WIDTH, self.count)
        return bias + self.operations[highest_responses](characters, table, kernel)


class CharacterCnn(nn.Module):
    """Kim et al. 2016. A character is a byte of UTF-8."""

    config: ElmoConfig
    dtype: DTypeLike
    operations: Operations

    @nn.compact
    def __call__(self, spellings: Int[Array, "*batch numbers"]) -> Float[Array, "*batch half"]:
        config = self.config
        characters = (spellings[..., None] >> jnp.arange(0, 32, 8) & 255).reshape(*spellings.shape[:-1], -1)
        table = self.param("characters", nn.initializers.normal(1.0), (256, CHARACTER_WIDTH))
        sizes = enumerate(config.filters_by_size, 1)
        filters = [Filters(size, count, self.operations, name=f"filters_{size}") for size, count in sizes]
        found = [some(characters, table) for some in filters]
        x = nn.relu(jnp.concatenate(found, axis=-1))
        linear = partial(Linear, dtype=self.dtype, operations=self.operations)
        for n in range(config.highways):
            new, gate = jnp.split(linear(2 * config.filters, name=f"highway_{n}")(x), 2, axis=-1)
            x += nn.sigmoid(gate - 2) * (nn.relu(new) - x)  # the gate starts mostly shut
        x = linear(config.width // 2, name="projection")(x)
        return LayerNorm(config.width // 2, 1e-5, self.operations, name="norm")(x)


class Elmo(nn.Module):
    """The two directions share the CNN and the softmax, and nothing else. A token is a `CharacterEncoder`'s."""

    config: ElmoConfig
    dtype: DTypeLike = jnp.float32
    operations: Operations = PLAIN

    summary_activation = "relu"

    def setup(self) -> None:
        config = self.config
        self.cnn = CharacterCnn(config, self.dtype, self.operations)
        lstm = partial(Lstm, config.cells, dtype=self.dtype, operations=self.operations)
        self.forward = [lstm(backward=False) for _ in range(config.layers)]
        self.backward = [lstm(backward=True) for _ in range(config.layers)]
        self.words = self.param("words", nn.initializers.normal(0.05), (config.vocab_size, config.width // 2))
        self.bias = self.param("bias", nn.initializers.zeros, (config.vocab_size,))

    def __call__(self, tokens: Tokens, seeds: Seeds | None = None) -> list[States]:
        """The CNN's vectors, twice over, and then each layer's states: the forward half, and the backward half."""
        forward = backward = self.cnn(jnp.asarray(tokens.ids)[..., 1:])
        layers = [jnp.concatenate([forward, backward], axis=-1)]
        for depth in range(self.config.layers):
            forward = self._read(self.forward[depth], forward, tokens, seeds, residual=depth > 0)
            backward = self._read(self.backward[depth], backward, tokens, seeds, residual=depth > 0)
            layers.append(jnp.concatenate([forward, backward], axis=-1))
        return layers

    def _read(self, lstm: Lstm, x: Array, tokens: Tokens, seeds: Seeds | None, residual: bool) -> Array:
        y = lstm(dropout(x, self.config.dropout, seeds, lstm.path), jnp.asarray(tokens.segment_ids))
        return x + y if residual else y

    def losses(self, tokens: Tokens, following: Array, preceding: Array, seeds: Seeds | None = None) -> list[Array]:
        """The sum of each direction's cross-entropies, where the label is not negative."""
        states = dropout(self(tokens, seeds)[-1], self.config.dropout, seeds, ("last",))
        forward, backward = jnp.split(states, 2, axis=-1)
        return [self._loss(forward, following), self._loss(backward, preceding)]

    def _loss(self, states: Array, labels: Array) -> Array:
        weights = (labels >= 0).astype(jnp.float32)
        labels = jnp.maximum(labels, 0)
        return self.operations[vocabulary_loss](states, self.words, labels, weights, dtype=self.dtype, bias=self.bias)

    def features(
        self, tokens: Tokens, type_ids: Array, seeds: Seeds | None, indices: Array
    ) -> Float[Array, "batch indices layers width"]:
        """All layers, for a head to weigh."""
        return jnp.stack([summarised_at(x, tokens, indices) for x in self(tokens, seeds)], axis=2)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.config.layers + 1, self.config.width

    @nn.nowrap
    def init_body(self, key: Array) -> dict[str, Any]:
        return {"params": self.init(key, Tokens.pad([[CharacterEncoder.start]]))["params"]}

    @nn.nowrap
    def layer_states(self, params: Any, tokens: Tokens) -> Any:
        return self.apply(params, tokens)
