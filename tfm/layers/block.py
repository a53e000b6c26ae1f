"""The Transformer block (section 3.1 and figure 1)."""

from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.layers.attention import KeyValues, Mask, MultiHeadAttention
from tfm.layers.config import TransformerConfig
from tfm.layers.disentangled import DisentangledAttention
from tfm.layers.dropout import Seeds, dropout
from tfm.layers.feed_forward import FeedForward
from tfm.layers.norm import make_norm
from tfm.layers.operations import PLAIN, Operations

States = Float[Array, "batch length width"]
SUBLAYERS = ("self_attention", "cross_attention", "feed_forward")


class Context(NamedTuple):
    """What a stack tells a block of its tokens."""

    mask: Mask
    positions: Int[Array, "batch length"]
    bias: Any  # None, or [batch, heads, length, keys] to add to the scores; under disentangled attention, `Distances`
    memory_mask: Mask | None
    seeds: Seeds | None


class BlockCache(Protocol):
    """The keys and values of the tokens that a decoder has read before."""

    def extended(self, new: KeyValues) -> KeyValues: ...


class Block(nn.Module):
    """Self-attention, attention to an encoder's memory if there is one, and a feed-forward network.

    A subclass replaces a sublayer by overriding its method. The norm, dropout and residual connection stay around it.
    """

    config: TransformerConfig
    dtype: DTypeLike = jnp.float32
    operations: Operations = PLAIN

    def setup(self) -> None:
        attention = DisentangledAttention if self.config.positions == "disentangled" else MultiHeadAttention
        self.self_attention = attention(self.config, self.dtype, self.operations)
        # A sublayer gets parameters only when it is called, so an encoder has none for this one.
        self.cross_attention = MultiHeadAttention(self.config, self.dtype, self.operations)
        self.feed_forward = FeedForward(self.config, self.dtype, self.operations)
        self.norm = {name: make_norm(self.config, self.operations) for name in SUBLAYERS}

    @nn.compact  # so that the layers which a subclass makes in its methods get different names
    def __call__(
        self, x: States, context: Context, memory: KeyValues | None = None, cache: BlockCache | None = None
    ) -> tuple[States, KeyValues]:
        """The new states, and the keys and values that self-attention saw."""
        y = self.norm_before("self_attention", x)
        y, key_values = self.self_attention_sublayer(y, context, cache)
        x = self.add_and_norm("self_attention", x, y, context)

        if memory is not None:
            y = self.norm_before("cross_attention", x)
            y = self.cross_attention_sublayer(y, context, memory)
            x = self.add_and_norm("cross_attention", x, y, context)

        y = self.norm_before("feed_forward", x)
        y = self.feed_forward_sublayer(y, context)
        x = self.add_and_norm("feed_forward", x, y, context)
        return x, key_values

    def self_attention_sublayer(
        self, x: States, context: Context, cache: BlockCache | None
    ) -> tuple[States, KeyValues]:
        key_values = self.self_attention.key_values(x, context.positions)
        if cache is not None:
            key_values = cache.extended(key_values)
        y = self.self_attention(x, key_values, context.mask, context.positions, context.bias)
        return y, key_values

    def cross_attention_sublayer(self, x: States, context: Context, memory: KeyValues) -> States:
        assert context.memory_mask is not None
        return self.cross_attention(x, memory, context.memory_mask)

    def feed_forward_sublayer(self, x: States, context: Context) -> States:
        return self.feed_forward(x)

    def norm_before(self, sublayer: str, x: States) -> States:
        """Pre-norm (Xiong et al. 2020) normalises a sublayer's input, in place of the residual sum."""
        if sublayer == "self_attention" and not self.config.first_norm:
            return x
        return self.norm[sublayer](x) if self.config.norm == "pre" else x

    def add_and_norm(self, sublayer: str, x: States, y: States, context: Context) -> States:
        """LayerNorm(x + Dropout(y)), where y is a sublayer's output (Vaswani et al. 2017, sections 3.1 and 5.4)."""
        site = (*self.path, sublayer)
        y = self.operations[dropout](y.astype(x.dtype), self.config.dropout, context.seeds, site)
        if self.config.norm == "pre":
            return x + y
        return self.norm[sublayer](x + y)
