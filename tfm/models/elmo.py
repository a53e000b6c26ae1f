"""ELMo (Peters et al. 2018): words read from their characters, and an LSTM language model in each direction."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.config import Config, option
from tfm.data.lexicon import Speller
from tfm.errors import UserError
from tfm.layers.block import States
from tfm.layers.dropout import Seeds, dropout
from tfm.layers.linear import Linear
from tfm.layers.norm import LayerNorm
from tfm.layers.pooling import summarised_at
from tfm.layers.recurrent import Lstm
from tfm.layers.vocabulary_loss import vocabulary_loss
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
    """Each filter's highest response to any `size` characters in a row."""

    size: int
    count: int

    @nn.compact
    def __call__(
        self, characters: Int[Array, "*batch characters"], table: Float[Array, "256 width"]
    ) -> Float[Array, "*batch count"]:
        kernel = self.param("kernel", nn.initializers.xavier_uniform(), (self.size * CHARACTER_WIDTH, self.count))
        bias = self.param("bias", nn.initializers.zeros, (self.count,))
        # There are so few characters that a filter's response to each, at each of its offsets, is a small table.
        responses = list(enumerate(table @ kernel.reshape(self.size, CHARACTER_WIDTH, self.count)))
        places = characters.shape[-1] - self.size + 1
        everywhere: Any = sum(response[characters[..., n : n + places]] for n, response in responses)
        best = everywhere.argmax(axis=-2)
        # Looked up again, so that the gradient goes through the best place alone.
        filters = jnp.arange(self.count)
        return bias + sum(response[jnp.take_along_axis(characters, best + n, -1), filters] for n, response in responses)


class CharacterCnn(nn.Module):
    """Kim et al. 2016. A character is a byte of UTF-8."""

    config: ElmoConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(self, spellings: Int[Array, "*batch numbers"]) -> Float[Array, "*batch half"]:
        config = self.config
        characters = (spellings[..., None] >> jnp.arange(0, 32, 8) & 255).reshape(*spellings.shape[:-1], -1)
        table = self.param("characters", nn.initializers.normal(1.0), (256, CHARACTER_WIDTH))
        sizes = enumerate(config.filters_by_size, 1)
        found = [Filters(size, count, name=f"filters_{size}")(characters, table) for size, count in sizes]
        x = nn.relu(jnp.concatenate(found, axis=-1))
        for n in range(config.highways):
            new, gate = jnp.split(Linear(2 * config.filters, self.dtype, name=f"highway_{n}")(x), 2, axis=-1)
            x += nn.sigmoid(gate - 2) * (nn.relu(new) - x)  # the gate starts mostly shut
        return LayerNorm(1e-5, name="norm")(Linear(config.width // 2, self.dtype, name="projection")(x))


class Elmo(nn.Module):
    """The two directions share the CNN and the softmax, and nothing else. A token is a `Speller`'s."""

    config: ElmoConfig
    dtype: DTypeLike = jnp.float32

    summary_activation = "relu"

    def setup(self) -> None:
        config = self.config
        self.cnn = CharacterCnn(config, self.dtype)
        self.forward, self.backward = (
            [Lstm(config.cells, backward, self.dtype) for _ in range(config.layers)] for backward in (False, True)
        )
        self.words = self.param("words", nn.initializers.normal(0.05), (config.vocab_size, config.width // 2))
        self.bias = self.param("bias", nn.initializers.zeros, (config.vocab_size,))

    def __call__(self, tokens: Tokens, seeds: Seeds | None = None) -> list[States]:
        """The CNN's vectors, twice over, and then each layer's states: the forward half, and the backward half."""
        halves = [self.cnn(jnp.asarray(tokens.ids)[..., 1:])] * 2
        layers = [jnp.concatenate(halves, axis=-1)]
        for depth, pair in enumerate(zip(self.forward, self.backward, strict=True)):
            halves = [
                lstm(dropout(x, self.config.dropout, seeds, lstm.path), jnp.asarray(tokens.segment_ids))
                + x * (depth > 0)
                for lstm, x in zip(pair, halves, strict=True)
            ]
            layers.append(jnp.concatenate(halves, axis=-1))
        return layers

    def losses(self, tokens: Tokens, following: Array, preceding: Array, seeds: Seeds | None = None) -> list[Array]:
        """The sum of each direction's cross-entropies, where the label is not negative."""
        halves = jnp.split(dropout(self(tokens, seeds)[-1], self.config.dropout, seeds, ("last",)), 2, axis=-1)
        return [
            vocabulary_loss(
                x, self.words, jnp.maximum(labels, 0), 1.0 * (labels >= 0), dtype=self.dtype, bias=self.bias
            )
            for x, labels in zip(halves, (following, preceding), strict=True)
        ]

    def features(
        self, tokens: Tokens, type_ids: Array, seeds: Seeds | None, places: Array
    ) -> Float[Array, "batch places layers width"]:
        """All layers, for a head to weigh."""
        return jnp.stack([summarised_at(x, tokens, places) for x in self(tokens, seeds)], axis=2)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.config.layers + 1, self.config.width

    @nn.nowrap
    def init_body(self, key: Array) -> dict[str, Any]:
        return {"params": self.init(key, Tokens.pad([[Speller.start]]))["params"]}

    @nn.nowrap
    def layer_states(self, params: Any, tokens: Tokens) -> Any:
        return self.apply(params, tokens)
