"""The encoder-decoder of "Attention Is All You Need" (Vaswani et al. 2017)."""

import math
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.config import option
from tfm.layers import int8
from tfm.layers.attention import Attend, KeyValues, attend
from tfm.layers.block import Block, Cache, Memory, Stack, States
from tfm.layers.config import TransformerConfig
from tfm.layers.dropout import Seeds, dropout
from tfm.layers.embedding import Embedding
from tfm.layers.linear import product
from tfm.tokens import Tokens


@dataclass(frozen=True, kw_only=True)
class Seq2SeqConfig(TransformerConfig):
    decoder_layers: int | None = option(None, "Blocks in the decoder; as many as --layers if not set.", least=1)


class Seq2Seq(nn.Module):
    """One table embeds the source, embeds the target, and turns the decoder's states into logits.

    Dropout is on when `seeds`, one for each row, are given.
    """

    config: Seq2SeqConfig
    dtype: DTypeLike = jnp.float32
    attend: Attend = attend
    block: type[Block] = Block
    remat: bool = False

    def setup(self) -> None:
        config = self.config
        self.embedding = Embedding(config, scale=math.sqrt(config.width))
        self.encoder = Stack(config, config.layers, False, self.dtype, self.attend, self.block, self.remat)
        self.decoder = Stack(
            config, config.decoder_layers or config.layers, True, self.dtype, self.attend, self.block, self.remat
        )

    def __call__(
        self, source: Tokens, target: Tokens, seeds: Seeds | None = None
    ) -> Float[Array, "batch length vocab"]:
        """Logits of the token that follows each target token."""
        return self.logits(self.decode(target, self.encode(source, seeds), seeds))

    def encode(self, source: Tokens, seeds: Seeds | None = None) -> Memory:
        x = dropout(self.embedding(source), self.config.dropout, seeds, ("source",))
        states, _ = self.encoder(x, source, seeds)
        return self.decoder.remember(states, source.segment_ids)

    def decode(self, target: Tokens, memory: Memory, seeds: Seeds | None = None) -> States:
        x = dropout(self.embedding(target), self.config.dropout, seeds, ("target",))
        states, _ = self.decoder(x, target, seeds, memory)
        return states

    def logits(self, states: Float[Array, "*batch width"]) -> Float[Array, "*batch vocab"]:
        if rounded := int8.rounded(self.embedding, "table"):
            return rounded.after(states)
        return product("...w,vw->...v", states, self.embedding.table, self.dtype)

    def empty_cache(self, batch: int, length: int) -> list[KeyValues]:
        return self.decoder.empty_cache(batch, length)

    def read(
        self, tokens: Tokens, cache: Cache, memory: Memory
    ) -> tuple[Float[Array, "batch new vocab"], list[KeyValues]]:
        """Reads more target tokens in each row: the logits after each, and the cache's layers with them in it."""
        states, layers = self.decoder(self.embedding(tokens), tokens, None, memory, cache)
        return self.logits(states), layers

    def step(
        self, ids: Int[Array, " batch"], position: Int[Array, ""], cache: list[KeyValues], memory: Memory
    ) -> tuple[Float[Array, "batch vocab"], list[KeyValues]]:
        """Reads one token in each row, all at the same position."""
        ones = jnp.ones_like(ids)[:, None]
        logits, cache = self.read(Tokens(ids[:, None], ones, position * ones), Cache(cache, position), memory)
        return logits[:, 0], cache


def init_seq2seq(module: Seq2Seq, key: Array) -> Any:
    token = Tokens.pad([[0]])
    return module.init(key, token, token)
