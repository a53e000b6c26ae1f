"""`layer_norm` with its gradient written out, which halves autodiff's passes over memory, and the dropout before it."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array

from tfm.layers.dropout import Seeds, dropout
from tfm.layers.linear import einsum


def fast_layer_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    if x.dtype == jnp.bfloat16:
        return _bfloat16_norm(x, scale, bias, epsilon)
    return _float32_norm(x, scale, epsilon) + bias


def rehashed_dropout(x: Array, rate: float, seeds: Seeds | None, site: tuple[str, ...]) -> Array:
    """In low precision the gradient hashes the mask again, which costs an accelerator less than storing it."""
    if x.dtype == jnp.float32:
        return dropout(x, rate, seeds, site)
    return jax.checkpoint(lambda x, seeds: dropout(x, rate, seeds, site))(x, seeds)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _float32_norm(x: Array, scale: Array, epsilon: float) -> Array:
    return _float32_forward(x, scale, epsilon)[0]


def _float32_forward(x: Array, scale: Array, epsilon: float) -> tuple[Array, tuple[Array, Array, Array]]:
    centred = x - x.mean(axis=-1, keepdims=True)
    inverse_stddev = jax.lax.rsqrt((centred * centred).mean(axis=-1, keepdims=True) + epsilon)
    unit = centred * inverse_stddev
    return unit * scale, (unit, inverse_stddev, scale)


def _float32_backward(_: float, saved: tuple[Array, Array, Array], cotangent: Array) -> tuple[Array, Array]:
    unit, inverse_stddev, scale = saved
    width = unit.shape[-1]
    aligned = cotangent * unit
    d_mean = einsum("...w,w->...", cotangent, scale)[..., None] / width
    d_stddev = einsum("...w,w->...", aligned, scale)[..., None] / width
    d_x = inverse_stddev * (cotangent * scale - d_mean - unit * d_stddev)
    return d_x, aligned.reshape(-1, width).sum(axis=0)


_float32_norm.defvjp(_float32_forward, _float32_backward)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _bfloat16_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    """Computed in float32, with no float32 array of the states' size in memory.

    Each direction is one pass for the rows' sums and one for the result. The barriers keep XLA from sharing a widened
    array between two passes.
    """
    return _bfloat16_forward(x, scale, bias, epsilon)[0]


def _mean(x: Array) -> Array:
    return x.mean(axis=-1, keepdims=True, dtype=jnp.float32)


def _bfloat16_forward(x: Array, scale: Array, bias: Array, epsilon: float) -> tuple[Array, tuple[Array, ...]]:
    x, mean, squares = optimization_barrier((x, _mean(x), _mean(jnp.square(x.astype(jnp.float32)))))
    inverse_stddev = jax.lax.rsqrt(jnp.maximum(squares - mean * mean, 0) + epsilon)
    y = (x - mean) * inverse_stddev * scale + bias
    return y.astype(x.dtype), (x, mean, inverse_stddev, scale)


def _bfloat16_backward(_: float, saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, Array, Array]:
    (x, mean, inverse_stddev, scale), cotangent = optimization_barrier((saved, cotangent))
    sums = _mean(cotangent * scale), _mean(cotangent * scale * (x - mean) * inverse_stddev)
    x, cotangent, (d_mean, d_stddev) = optimization_barrier((x, cotangent, sums))
    unit = (x - mean) * inverse_stddev
    d_x = inverse_stddev * (cotangent * scale - d_mean - unit * d_stddev)
    rows = tuple(range(x.ndim - 1))
    return d_x.astype(x.dtype), (cotangent * unit).sum(rows), cotangent.sum(rows, dtype=jnp.float32)


_bfloat16_norm.defvjp(_bfloat16_forward, _bfloat16_backward)
