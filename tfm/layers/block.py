"""The Transformer block, and a stack of them (section 3.1)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Shaped

from tfm.layers.attention import Attend, KeyValues, Mask, MultiHeadAttention, attend
from tfm.layers.config import TransformerConfig
from tfm.layers.dropout import Seeds, dropout
from tfm.layers.layout import state_dtype
from tfm.layers.linear import linear
from tfm.layers.norm import LayerNorm
from tfm.layers.positions import alibi
from tfm.tokens import Tokens

States = Float[Array, "batch length width"]
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": lambda x: x / 2 * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_new": jax.nn.gelu,
}


class Context(NamedTuple):
    """What all the blocks of a stack share in one pass."""

    mask: Mask
    positions: Int[Array, "batch length"]
    bias: Float[Array, "#batch heads length keys"] | None
    memory_mask: Mask | None
    seeds: Seeds | None

    def at(self, places: Int[Array, "batch places"]) -> "Context":
        """For the queries at some places only. It cannot express a causal mask or a bias."""
        mask = Mask(at_places(self.mask.query_segments, places), self.mask.key_segments)
        return self._replace(mask=mask, positions=at_places(self.positions, places))


def at_places(x: Shaped[Array, "batch length ..."], places: Int[Any, "batch places"]) -> Array:
    return jnp.take_along_axis(x, jnp.expand_dims(places, range(2, x.ndim)), axis=1)


def activate(name: str, x: Array) -> Array:
    """In float32. For narrower states, the gradient computes it again, which costs less than keeping it."""
    if x.dtype == jnp.float32:
        return ACTIVATIONS[name](x)
    return jax.checkpoint(lambda x: ACTIVATIONS[name](x.astype(jnp.float32)).astype(x.dtype))(x)


class FeedForward(nn.Module):
    config: TransformerConfig
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: States) -> States:
        x = linear(self.config, self.config.ffn_width, self.dtype, name="expand")(x)
        x = activate(self.config.activation, x)
        return linear(self.config, self.config.width, self.dtype, name="contract")(x)


class Block(nn.Module):
    """Self-attention, attention to an encoder's memory if there is one, and a feed-forward network."""

    config: TransformerConfig
    dtype: DTypeLike = jnp.float32
    attend: Attend = attend

    def setup(self) -> None:
        self.self_attention = MultiHeadAttention(self.config, self.dtype, self.attend)
        self.cross_attention = MultiHeadAttention(self.config, self.dtype, self.attend)
        self.feed_forward = FeedForward(self.config, self.dtype)
        sublayers = ("self_attention", "cross_attention", "feed_forward")
        self.norm = {name: LayerNorm(self.config.norm_epsilon) for name in sublayers}

    def __call__(
        self,
        x: States,
        context: Context,
        memory: KeyValues | None = None,
        cache: KeyValues | None = None,
        places: Int[Array, "batch places"] | None = None,
    ) -> tuple[States, KeyValues]:
        """The new states, at `places` alone if given, and the keys and values that self-attention saw."""

        def enter(x: States, name: str) -> States:
            return self.norm[name](x) if self.config.norm == "pre" else x

        def leave(x: States, y: States, name: str) -> States:
            x += dropout(y, self.config.dropout, context.seeds, (*self.path, name))
            return self.norm[name](x) if self.config.norm == "post" else x

        y = enter(x, "self_attention")
        seen = self.self_attention.key_values(y, context.positions)
        if cache is not None:
            seen = cache.write(seen, context.mask.offset)
        if places is not None:
            x, y, context = at_places(x, places), at_places(y, places), context.at(places)
        y = self.self_attention(y, seen, context.mask, context.positions, context.bias)
        x = leave(x, y, "self_attention")

        if memory is not None and context.memory_mask is not None:
            # The beams of a sentence are consecutive rows, and become queries on one copy of its memory.
            y = enter(x, "cross_attention").reshape(len(memory.keys), -1, x.shape[-1])
            y = self.cross_attention(y, memory, context.memory_mask).reshape(x.shape)
            x = leave(x, y, "cross_attention")

        return leave(x, self.feed_forward(enter(x, "feed_forward")), "feed_forward"), seen


class Memory(NamedTuple):
    """An encoder's output as a decoder reads it."""

    layers: Sequence[KeyValues]
    segment_ids: Int[Array, "batch length"]


class Cache(NamedTuple):
    """The keys and values of the `filled` tokens so far, in arrays with room for more. A row is one segment."""

    layers: Sequence[KeyValues]
    filled: Int[Array, ""] | int
    mask: Mask | None = None  # in place of the causal one


class Stack(nn.Module):
    config: TransformerConfig
    depth: int
    causal: bool = False
    dtype: DTypeLike = jnp.float32
    attend: Attend = attend
    block: type[Block] = Block
    remat: bool = False  # compute each block again in the backward pass, and keep only its input

    def setup(self) -> None:
        block = nn.remat(self.block) if self.remat else self.block
        self.layer = [block(self.config, self.dtype, self.attend) for _ in range(self.depth)]
        self.norm = LayerNorm(self.config.norm_epsilon)

    def __call__(
        self,
        x: States,
        tokens: Tokens,
        seeds: Seeds | None = None,
        memory: Memory | None = None,
        cache: Cache | None = None,
        places: Int[Array, "batch places"] | None = None,
    ) -> tuple[States, list[KeyValues]]:
        """The last states, at `places` alone if given, and each layer's keys and values."""
        context = self._context(tokens, seeds, memory, cache)
        # The last block need not compute the states that nobody reads. A user's own parts always get whole rows.
        stock = self.block is Block and getattr(self.attend, "__module__", "").startswith("tfm.")
        plain = not self.causal and context.bias is None
        narrow = places is not None and stock and plain and 4 * places.shape[1] < 3 * x.shape[1]
        x, seen = x.astype(state_dtype(self.dtype)), []
        for i, block in enumerate(self.layer):
            self.sow("intermediates", "states", x.astype(jnp.float32))
            given = memory.layers[i] if memory else None, cache.layers[i] if cache else None
            x, key_values = block(x, context, *given, *[places] * (narrow and i == self.depth - 1))
            seen.append(key_values)
        if places is not None and not narrow:
            x = at_places(x, places)
        x = x.astype(jnp.float32)
        if self.config.norm == "pre":
            x = self.norm(x)
        self.sow("intermediates", "states", x)
        return x, seen

    def remember(self, states: States, segment_ids: Int[Array, "batch length"]) -> Memory:
        states = states.astype(state_dtype(self.dtype))
        return Memory([block.cross_attention.key_values(states) for block in self.layer], segment_ids)

    def empty_cache(self, batch: int, length: int) -> list[KeyValues]:
        zeros = jnp.zeros((batch, length, self.config.heads, self.config.head_width), self.dtype)
        return [KeyValues(zeros, zeros)] * self.depth

    def _context(self, tokens: Tokens, seeds: Seeds | None, memory: Memory | None, cache: Cache | None) -> Context:
        segments, key_positions = tokens.segment_ids, tokens.positions
        mask = Mask(segments, segments, self.causal)
        if cache:
            key_positions = jnp.arange(cache.layers[0].keys.shape[1])[None]
            mask = cache.mask or Mask(segments, jnp.ones_like(key_positions), self.causal, cache.filled)
        bias = alibi(tokens.positions, key_positions, self.config.heads) if self.config.positions == "alibi" else None
        memory_mask = Mask(segments.reshape(len(memory.segment_ids), -1), memory.segment_ids) if memory else None
        return Context(mask, tokens.positions, bias, memory_mask, seeds)
