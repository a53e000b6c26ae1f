"""Scaled dot-product and multi-head attention (Vaswani et al. 2017, section 3.2)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from tfm.layers.linear import Layer, einsum
from tfm.layers.positions import rotate

# Finite, so that a padding query with no key to see gives numbers and not NaN.
MASKED = -1e30


@struct.dataclass
class Mask:
    """A query sees the keys of its own segment; if `causal`, only those that are not after it.

    With a `window`, it sees only the keys that are at most so many tokens away.
    """

    query_segments: Int[Array, "batch queries"]
    key_segments: Int[Array, "batch keys"]
    causal: bool = struct.field(pytree_node=False, default=False)
    # The key that the first query stands at: above 0 when earlier keys come from a cache.
    offset: Int[Array, ""] | int = 0
    window: int | None = struct.field(pytree_node=False, default=None)

    def dense(self) -> Bool[Array, "batch 1 queries keys"]:
        allowed = self.query_segments[:, :, None] == self.key_segments[:, None, :]
        _, queries, keys = allowed.shape
        key_indices, query_indices = jnp.arange(keys), self.offset + jnp.arange(queries)[:, None]
        if self.causal:
            allowed &= key_indices <= query_indices
        if self.window is not None:
            allowed &= jnp.abs(key_indices - query_indices) <= self.window
        return allowed[:, None]


def attend(
    q: Float[Array, "batch queries heads head_width"],
    k: Float[Array, "batch keys heads head_width"],
    v: Float[Array, "batch keys heads head_width"],
    mask: Mask,
    bias: Float[Array, "#batch heads queries keys"] | None = None,
) -> Float[Array, "batch queries heads head_width"]:
    """softmax(QKᵀ / √d + bias) V."""
    scores = einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1])
    if bias is not None:
        scores += bias
    weights = jax.nn.softmax(jnp.where(mask.dense(), scores, MASKED))
    heads = einsum("bhqk,bhkd->bhqd", weights, v.swapaxes(1, 2), v.dtype)  # each head's weights times its values
    return heads.swapaxes(1, 2)


Attend = Callable[[Array, Array, Array, Mask, Array | None], Array]


class KeyValues(NamedTuple):
    keys: Float[Array, "batch keys heads head_width"]
    values: Float[Array, "batch keys heads head_width"]


class MultiHeadAttention(Layer):
    """Section 3.2.2. Keys and values are projected apart from the queries, so that a decoder can keep them."""

    def setup(self) -> None:
        config = self.config
        self.query = self.linear(config.heads * config.head_width)
        self.key = self.linear(config.heads * config.head_width)
        self.value = self.linear(config.heads * config.head_width)
        self.output = self.linear(config.width)

    def key_values(
        self, x: Float[Array, "batch keys width"], positions: Int[Array, "batch keys"] | None = None
    ) -> KeyValues:
        k = self.split_heads(self.key(x), positions)
        v = self.split_heads(self.value(x))
        return KeyValues(k, v)

    def __call__(
        self,
        x: Float[Array, "batch queries width"],
        key_values: KeyValues,
        mask: Mask,
        positions: Int[Array, "batch queries"] | None = None,
        bias: Float[Array, "#batch heads queries keys"] | None = None,
    ) -> Float[Array, "batch queries width"]:
        q = self.split_heads(self.query(x), positions)
        if not self.config.scale_scores:
            q *= math.sqrt(self.config.head_width)  # which `attend` divides by
        return self.attended(q, key_values, mask, bias, x.dtype)

    def attended(
        self, q: Array, key_values: KeyValues, mask: Mask, bias: Array | None, dtype: DTypeLike
    ) -> Float[Array, "batch queries width"]:
        """Each head attends, and their results are joined and projected."""
        heads = self.operations[attend](q, key_values.keys, key_values.values, mask, bias)
        if self.is_mutable_collection("intermediates"):
            self.sow("intermediates", "weights", self._weights(q, key_values.keys, mask, bias))
        return self.output(heads.reshape(*q.shape[:2], -1).astype(dtype))

    def split_heads(
        self, x: Float[Array, "batch length width"], positions: Int[Array, "batch length"] | None = None
    ) -> Float[Array, "batch length heads head_width"]:
        """With RoPE, queries and keys are also turned by their `positions`."""
        config = self.config
        x = x.reshape(*x.shape[:2], config.heads, config.head_width)
        if positions is not None and config.positions == "rope":
            x = rotate(x, positions, config.max_length, config.rope_base, config.interleaved)
        return x.astype(self.dtype)

    def _weights(self, q: Array, k: Array, mask: Mask, bias: Array | None) -> Float[Array, "batch heads queries keys"]:
        """Attends to one-hot values, which reads the weights out of any attention function, a user's too."""
        batch, keys, heads, _ = k.shape
        one_hot = jnp.broadcast_to(jnp.eye(keys)[:, None], (batch, keys, heads, keys))
        return self.operations[attend](q, k, one_hot, mask, bias).swapaxes(1, 2)
