"""GPT (Radford et al. 2018), with GPT-2's pre-norm blocks by default: a decoder alone."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tfm.layers.attention import KeyValues
from tfm.layers.block import States
from tfm.layers.config import TransformerConfig
from tfm.layers.dropout import Seeds, dropout
from tfm.layers.pooling import gather
from tfm.layers.stack import Cache
from tfm.models.transformer import Transformer
from tfm.tokens import Tokens

_GPT2 = {"positions": "learned", "activation": "gelu_new", "init_deviation": 0.02}
_QUICK = _GPT2 | {"layers": 4, "heads": 4, "dropout": 0.0}


@dataclass(frozen=True, kw_only=True)
class GptConfig(TransformerConfig):
    """With `positions="learned"` and `norm="pre"`, the model is GPT-2."""

    _presets = {
        "tiny": _QUICK | {"width": 128, "ffn_width": 512, "activation": "relu", "init_deviation": 0.04},
        "mini": _QUICK | {"width": 256, "ffn_width": 1024, "vocab_size": 16_000, "max_length": 256},
        # Section 4.1.
        "base": _GPT2
        | {"width": 768, "layers": 12, "heads": 12, "ffn_width": 3072, "vocab_size": 40_000, "max_length": 512},
    }


class Gpt(Transformer):
    """One table embeds the tokens, and turns states into logits. Dropout is on when `seeds` are given."""

    config: GptConfig

    def setup(self) -> None:
        self.embedding = self.make_embedding()
        self.decoder = self.make_stack(self.config.layers, causal=True)

    def __call__(self, tokens: Tokens, seeds: Seeds | None = None) -> Float[Array, "batch length vocab"]:
        """Logits of the token that follows each token."""
        return self.embedding.logits(self.decode(tokens, seeds))

    def decode(self, tokens: Tokens, seeds: Seeds | None = None) -> States:
        x = dropout(self.embedding(tokens), self.config.dropout, seeds, ("embedding",))
        states, _ = self.decoder(x, tokens, seeds)
        return states

    def loss(self, states: States, labels: Int[Array, "batch length"]) -> Float[Array, ""]:
        """The sum of the cross-entropies, where the label is not negative."""
        weights = (labels >= 0).astype(jnp.float32)
        labels = jnp.maximum(labels, 0)
        return self.embedding.loss(states, labels, weights)

    def losses(self, tokens: Tokens, following: Array, seeds: Seeds | None = None) -> list[Array]:
        """One for each direction that the model reads in."""
        return [self.loss(self.decode(tokens, seeds), following)]

    def read(self, tokens: Tokens, cache: Cache) -> tuple[Float[Array, "batch new vocab"], list[KeyValues]]:
        """A step of decoding: the logits after each new token, and the cache's keys and values with theirs added."""
        states, key_values = self.decoder(self.embedding(tokens), tokens, cache=cache)
        return self.embedding.logits(states), key_values

    # The rest is the `Backbone` of `heads.py`.

    summary_activation = None

    def features(self, tokens: Tokens, type_ids: Array, seeds: Seeds | None, indices: Array) -> Array:
        return gather(self.decode(tokens, seeds), indices)

    def features_and_loss(
        self, tokens: Tokens, labels: Array, seeds: Seeds | None, indices: Array
    ) -> tuple[Array, Array]:
        """For fine-tuning's auxiliary objective (section 3.2)."""
        states = self.decode(tokens, seeds)
        return gather(states, indices), self.loss(states, labels)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (self.config.width,)

    @nn.nowrap
    def init_body(self, key: Array) -> dict[str, Any]:
        return {"params": self.init(key, Tokens.pad([[0]]))["params"]}

    @nn.nowrap
    def layer_states(self, params: Any, tokens: Tokens) -> list[States]:
        _, sown = self.apply(params, tokens, method="decode", mutable="intermediates")
        return sown["intermediates"]["decoder"]["states"]
