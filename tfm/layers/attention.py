"""Scaled dot-product and multi-head attention (Vaswani et al. 2017, section 3.2)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from tfm.layers.config import TransformerConfig
from tfm.layers.linear import linear, product
from tfm.layers.positions import rotate

# Finite, so that a padding query with no key to see gives numbers and not NaN.
MASKED = -1e30


@struct.dataclass
class Mask:
    """A query sees the keys of its own segment; if `causal`, only those that are not after it."""

    query_segments: Int[Array, "batch queries"]
    key_segments: Int[Array, "batch keys"]
    causal: bool = struct.field(pytree_node=False, default=False)
    # The key that the first query stands at: above 0 when earlier keys come from a cache.
    offset: Int[Array, ""] | int = 0

    def dense(self) -> Bool[Array, "batch 1 queries keys"]:
        allowed = self.query_segments[:, :, None] == self.key_segments[:, None, :]
        if self.causal:
            _, queries, keys = allowed.shape
            allowed &= jnp.arange(keys) <= self.offset + jnp.arange(queries)[:, None]
        return allowed[:, None]


def attend(
    q: Float[Array, "batch queries heads depth"],
    k: Float[Array, "batch keys heads depth"],
    v: Float[Array, "batch keys heads depth"],
    mask: Mask,
    bias: Float[Array, "#batch heads queries keys"] | None = None,
) -> Float[Array, "batch queries heads depth"]:
    """softmax(QKᵀ / √d + bias) V."""
    scores = product("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1])
    if bias is not None:
        scores += bias
    weights = jax.nn.softmax(jnp.where(mask.dense(), scores, MASKED))
    return product("bhqk,bhkd->bhqd", weights, v.swapaxes(1, 2), v.dtype).swapaxes(1, 2)


Attend = Callable[[Array, Array, Array, Mask, Array | None], Array]


class KeyValues(NamedTuple):
    keys: Float[Array, "batch keys heads depth"]
    values: Float[Array, "batch keys heads depth"]

    def write(self, new: "KeyValues", offset: Int[Array, ""] | int) -> "KeyValues":
        return jax.tree.map(lambda old, part: jax.lax.dynamic_update_slice_in_dim(old, part, offset, 1), self, new)


class MultiHeadAttention(nn.Module):
    """Keys and values are projected apart from the queries, so that a decoder can keep them."""

    config: TransformerConfig
    dtype: DTypeLike = jnp.float32
    attend: Attend = attend

    def setup(self) -> None:
        self.query, self.key, self.value, self.output = (
            linear(self.config, self.config.width, self.dtype) for _ in range(4)
        )

    def key_values(
        self, x: Float[Array, "batch keys width"], positions: Int[Array, "batch keys"] | None = None
    ) -> KeyValues:
        return KeyValues(self._heads(self.key(x), positions), self._heads(self.value(x)))

    def __call__(
        self,
        x: Float[Array, "batch queries width"],
        memory: KeyValues,
        mask: Mask,
        positions: Int[Array, "batch queries"] | None = None,
        bias: Float[Array, "#batch heads queries keys"] | None = None,
    ) -> Float[Array, "batch queries width"]:
        q = self._heads(self.query(x), positions)
        if self.is_mutable_collection("intermediates"):
            self.sow("intermediates", "weights", self._weights(q, memory.keys, mask, bias))
        return self.output(self.attend(q, memory.keys, memory.values, mask, bias).reshape(x.shape).astype(x.dtype))

    def _weights(self, q: Array, k: Array, mask: Mask, bias: Array | None) -> Float[Array, "batch heads queries keys"]:
        """Attends to one-hot values, which reads the weights out of any attention function, a user's too."""
        batch, keys, heads, _ = k.shape
        one_hot = jnp.broadcast_to(jnp.eye(keys)[:, None], (batch, keys, heads, keys))
        return self.attend(q, k, one_hot, mask, bias).swapaxes(1, 2)

    def _heads(
        self, x: Float[Array, "batch length width"], positions: Int[Array, "batch length"] | None = None
    ) -> Float[Array, "batch length heads depth"]:
        x = x.reshape(*x.shape[:2], self.config.heads, self.config.head_width)
        if positions is not None and self.config.positions == "rope":
            x = rotate(x, positions, self.config.max_length)
        return x.astype(self.dtype)
