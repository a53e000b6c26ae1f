"""`attend` on a CPU: long rows in tiles, and short ones whole.

Each pass over the queries × keys matrix costs about as much there as a product with it. So for training, a whole matrix
has its gradient written out. That divides by the softmax's sum on the narrow side, and never transposes the matrix.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfm.kernels.linear import cpu_over_tokens
from tfm.kernels.tiled_attention import tiled_attend
from tfm.layers.attention import MASKED, Attend, Mask, attend
from tfm.runtime.workers import usable_cores

# The side of a tile for a device with one core, and for one with several, which need larger products to share.
OWN_TILE, SHARED_TILE = 128, 256
LONG_ROW = 512  # past which the larger tile is as quick on one core too, or quicker


def tiled_if_long(q: Array, k: Array, v: Array, mask: Mask, bias: Array | None = None, whole: Attend = attend) -> Array:
    """A row needs over two tiles to gain from them. A bias is a whole matrix already."""
    has_own_core = jax.sharding.get_abstract_mesh().size >= usable_cores()
    length = min(q.shape[1], k.shape[1])
    tile = OWN_TILE if has_own_core and length <= LONG_ROW else SHARED_TILE
    if bias is None and length > 2 * tile:
        return tiled_attend(q, k, v, mask, tile)
    return whole(q, k, v, mask, bias)


def cpu_attend(q: Array, k: Array, v: Array, mask: Mask, bias: Array | None = None) -> Array:
    """For training."""
    return tiled_if_long(q, k, v, mask, bias, _attend_whole)


def _attend_whole(
    q: Float[Array, "batch queries heads head_width"],
    k: Float[Array, "batch keys heads head_width"],
    v: Float[Array, "batch keys heads head_width"],
    mask: Mask,
    bias: Float[Array, "#batch heads queries keys"] | None,
) -> Float[Array, "batch queries heads head_width"]:
    """Always in float32: these products are too small to gain from bfloat16."""
    q, k, v = (x.astype(jnp.float32).swapaxes(1, 2) for x in (q, k, v))
    if bias is not None:
        bias = jnp.broadcast_to(bias, (*q.shape[:3], k.shape[2])).astype(jnp.float32)
    return _attend(q * q.shape[-1] ** -0.5, k, v, mask.dense(), bias).swapaxes(1, 2)


@jax.custom_vjp
def _attend(q: Array, k: Array, v: Array, allowed: Array, bias: Array | None) -> Array:
    return _forward(q, k, v, allowed, bias)[0]


def _forward(q: Array, k: Array, v: Array, allowed: Array, bias: Array | None) -> tuple[Array, Any]:
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k)
    scores = jnp.where(allowed, scores if bias is None else scores + bias, MASKED)
    # The barriers stop XLA from computing a matrix again for each of its users.
    exps = jax.lax.optimization_barrier(jnp.exp(scores - scores.max(axis=-1, keepdims=True)))
    scale = 1 / exps.sum(axis=-1, keepdims=True)
    result = (exps @ v) * scale
    return result, (q, k, v, bias, exps, scale, result, allowed.any(axis=-1, keepdims=True))


def _backward(saved: Any, cotangent: Array) -> tuple[Array | None, ...]:
    q, k, v, bias, exps, scale, result, sees_a_key = saved
    d_result = cotangent * scale
    # A query that sees no key takes the mean of the values, whatever the scores are.
    d_seen = d_result * sees_a_key
    d_weights = jnp.einsum("bhqd,bhkd->bhqk", d_seen, v) - (d_seen * result).sum(axis=-1, keepdims=True)
    d_scores = jax.lax.optimization_barrier(exps * d_weights)
    d_k = cpu_over_tokens(q, d_scores, jnp.float32).swapaxes(2, 3)
    d_v = cpu_over_tokens(d_result, exps, jnp.float32).swapaxes(2, 3)
    return d_scores @ k, d_k, d_v, None, None if bias is None else d_scores


_attend.defvjp(_forward, _backward)
