"""GPT (Radford et al. 2018), with GPT-2's pre-norm blocks by default: a decoder alone."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.layers.attention import Attend, KeyValues, attend
from tfm.layers.block import Block, Cache, Stack, States, at_places
from tfm.layers.config import TransformerConfig
from tfm.layers.dropout import Seeds, dropout
from tfm.layers.embedding import Embedding
from tfm.layers.linear import product
from tfm.layers.vocabulary_loss import vocabulary_loss
from tfm.tokens import Tokens


@dataclass(frozen=True, kw_only=True)
class GptConfig(TransformerConfig):
    """With `positions="learned"` and `norm="pre"`, the model is GPT-2."""


class Gpt(nn.Module):
    """One table embeds the tokens, and turns states into logits. Dropout is on when `seeds` are given."""

    config: GptConfig
    dtype: DTypeLike = jnp.float32
    attend: Attend = attend
    block: type[Block] = Block
    remat: bool = False

    summary_activation = None

    def setup(self) -> None:
        self.embedding = Embedding(self.config)
        self.decoder = Stack(self.config, self.config.layers, True, self.dtype, self.attend, self.block, self.remat)

    def __call__(self, tokens: Tokens, seeds: Seeds | None = None) -> Float[Array, "batch length vocab"]:
        """Logits of the token that follows each token."""
        return self.logits(self.decode(tokens, seeds))

    def decode(self, tokens: Tokens, seeds: Seeds | None = None) -> States:
        x = dropout(self.embedding(tokens), self.config.dropout, seeds, ("embedding",))
        states, _ = self.decoder(x, tokens, seeds)
        return states

    def logits(self, states: Float[Array, "*batch width"]) -> Float[Array, "*batch vocab"]:
        return product("...w,vw->...v", states, self.embedding.table, self.dtype)

    def loss(self, states: States, labels: Int[Array, "batch length"]) -> Float[Array, ""]:
        """The sum of the cross-entropies, where the label is not negative."""
        weights = (labels >= 0).astype(jnp.float32)
        return vocabulary_loss(states, self.embedding.table, jnp.maximum(labels, 0), weights, dtype=self.dtype)

    def losses(self, tokens: Tokens, following: Array, seeds: Seeds | None = None) -> list[Array]:
        return [self.loss(self.decode(tokens, seeds), following)]

    def empty_cache(self, batch: int, length: int) -> list[KeyValues]:
        return self.decoder.empty_cache(batch, length)

    def read(
        self, ids: Int[Array, "batch new"], position: Int[Array, ""] | int, cache: list[KeyValues]
    ) -> tuple[States, list[KeyValues]]:
        """Reads more tokens in each row, from `position` on: their states, and the cache with them in it."""
        ones = jnp.ones_like(ids)
        tokens = Tokens(ids, ones, position + jnp.arange(ids.shape[1]) * ones)
        return self.decoder(self.embedding(tokens), tokens, cache=Cache(cache, position))

    def features(self, tokens: Tokens, type_ids: Array, seeds: Seeds | None, places: Array) -> Array:
        return at_places(self.decode(tokens, seeds), places)

    def features_and_loss(
        self, tokens: Tokens, labels: Array, seeds: Seeds | None, places: Array
    ) -> tuple[Array, Array]:
        """For fine-tuning's auxiliary objective (section 3.2)."""
        states = self.decode(tokens, seeds)
        return at_places(states, places), self.loss(states, labels)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (self.config.width,)

    @nn.nowrap
    def init_body(self, key: Array) -> dict[str, Any]:
        return {"params": self.init(key, Tokens.pad([[0]]))["params"]}

    @nn.nowrap
    def layer_states(self, params: Any, tokens: Tokens) -> list[States]:
        return self.apply(params, tokens, method="decode", mutable="intermediates")[1]["intermediates"]["decoder"][
            "states"
        ]
