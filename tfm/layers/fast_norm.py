"""LayerNorm of bfloat16 states, computed in float32, with no float32 array of their size in memory.

Each direction is one pass for the rows' sums and one for the result. The barriers keep XLA from sharing a widened array
between two passes.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Float


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def narrow_norm(
    x: Float[Array, "*batch width"], scale: Float[Array, " width"], bias: Float[Array, " width"], epsilon: float
) -> Float[Array, "*batch width"]:
    return _forward(x, scale, bias, epsilon)[0]


def _mean(x: Array) -> Array:
    return x.mean(axis=-1, keepdims=True, dtype=jnp.float32)


def _forward(x: Array, scale: Array, bias: Array, epsilon: float) -> tuple[Array, tuple[Array, ...]]:
    x, mean, squares = optimization_barrier((x, _mean(x), _mean(jnp.square(x.astype(jnp.float32)))))
    inverse_deviation = jax.lax.rsqrt(jnp.maximum(squares - mean * mean, 0) + epsilon)
    return ((x - mean) * inverse_deviation * scale + bias).astype(x.dtype), (x, mean, inverse_deviation, scale)


def _backward(_: float, saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, Array, Array]:
    (x, mean, inverse_deviation, scale), cotangent = optimization_barrier((saved, cotangent))
    sums = _mean(cotangent * scale), _mean(cotangent * scale * (x - mean) * inverse_deviation)
    x, cotangent, (d_mean, d_deviation) = optimization_barrier((x, cotangent, sums))
    unit, rows = (x - mean) * inverse_deviation, tuple(range(x.ndim - 1))
    d_x = inverse_deviation * (cotangent * scale - d_mean - unit * d_deviation)
    return d_x.astype(x.dtype), (cotangent * unit).sum(rows), cotangent.sum(rows, dtype=jnp.float32)


narrow_norm.defvjp(_forward, _backward)
