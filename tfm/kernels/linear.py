"""`affine` with its gradient written out. Left to autodiff, its backward products would take a float32 operand."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tfm.layers.linear import einsum

OverTokens = Callable[[Array, Array, DTypeLike], Array]
ROUNDED_KERNEL = "rounded kernel"  # by which a rematerialised layer can keep it


def row_major(x: Array) -> Array:
    """A real copy in row-major order, which XLA can fold into no product.

    On a CPU its fast kernels take no transposed left operand, and it widens bfloat16 to float32 for any other order.
    The axis that comes and goes is what resets the order.
    """
    return jax.lax.optimization_barrier(x[None])[0]


def over_tokens(
    a: Float[Array, "*batch tokens i"], b: Float[Array, "*batch tokens o"], dtype: DTypeLike
) -> Float[Array, "*batch i o"]:
    """aᵀb, which is the form of a weight's gradient."""
    return einsum("...ti,...to->...io", a, b, dtype)


def cpu_over_tokens(a: Array, b: Array, dtype: DTypeLike) -> Array:
    """`a` should be the narrower, since it is copied."""
    transposed = row_major(a.astype(dtype).swapaxes(-1, -2))
    return row_major(einsum("...it,...to->...io", transposed, b, dtype))


def _cpu_kernel_gradient(x: Array, cotangent: Array, dtype: DTypeLike) -> Array:
    if x.shape[1] <= cotangent.shape[1]:
        return cpu_over_tokens(x, cotangent, dtype)
    return cpu_over_tokens(cotangent, x, dtype).T


def cpu_affine(x: Array, kernel: Array, bias: Array | None, dtype: DTypeLike) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    return _affine(rows, kernel, bias, dtype, _cpu_kernel_gradient).reshape(*x.shape[:-1], -1)


def accelerator_affine(x: Array, kernel: Array, bias: Array | None, dtype: DTypeLike) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    return _affine(rows, kernel, bias, dtype, over_tokens).reshape(*x.shape[:-1], -1)


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def _affine(x: Array, kernel: Array, bias: Array | None, dtype: DTypeLike, _: OverTokens) -> Array:
    y = einsum("ti,io->to", x, kernel, dtype, x.dtype)
    return y if bias is None else y + bias.astype(x.dtype)


def _forward(
    x: Array, kernel: Array, bias: Array | None, dtype: DTypeLike, kernel_gradient: OverTokens
) -> tuple[Array, Any]:
    y = _affine(x, kernel, bias, dtype, kernel_gradient)
    return y, (x.astype(dtype), checkpoint_name(kernel.astype(dtype), ROUNDED_KERNEL), bias)


def _backward(
    dtype: DTypeLike, kernel_gradient: OverTokens, saved: Any, cotangent: Array
) -> tuple[Array, Array, Array | None]:
    x, kernel, bias = saved
    d_x = einsum("to,io->ti", cotangent, kernel, dtype, cotangent.dtype)
    d_bias = None if bias is None else cotangent.sum(axis=0, dtype=jnp.float32)
    return d_x, kernel_gradient(x, cotangent, dtype), d_bias


_affine.defvjp(_forward, _backward)
