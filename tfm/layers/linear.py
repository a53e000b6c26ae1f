"""Matrix products with operands in the compute precision, and with parameters and sums in float32."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tfm.layers import int8
from tfm.layers.config import TransformerConfig
from tfm.layers.layout import laid_out
from tfm.runtime.devices import on_cpu


def product(subscripts: str, a: Array, b: Array, dtype: DTypeLike | None = None, out: DTypeLike = jnp.float32) -> Array:
    """An einsum of operands in `dtype`, or else in their own.

    GPUs and TPUs round float32 operands unless they are told not to. A default precision that the user has set stands.
    """
    dtype = jnp.dtype(dtype or jnp.result_type(a, b))
    whole = dtype == jnp.float32 and not on_cpu() and not jax.config.values["jax_default_matmul_precision"]
    return jnp.einsum(
        subscripts, a.astype(dtype), b.astype(dtype), precision="highest" if whole else None, preferred_element_type=out
    )


def over_tokens(
    a: Float[Array, "*batch tokens i"], b: Float[Array, "*batch tokens o"], dtype: DTypeLike
) -> Float[Array, "*batch i o"]:
    """aᵀb, which is the form of a weight's gradient. `a` should be the narrower, since it is copied."""
    return laid_out(product("...it,...to->...io", laid_out(a.astype(dtype).swapaxes(-1, -2)), b, dtype))


class Linear(nn.Module):
    """The result has the type of the input."""

    features: int
    dtype: DTypeLike = jnp.float32
    deviation: float | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch features"]:
        init = nn.initializers.normal(self.deviation) if self.deviation else nn.initializers.xavier_uniform()
        kernel = self.param("kernel", init, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if rounded := int8.rounded(self, "kernel"):
            return (rounded.after(x) + bias).astype(x.dtype)
        return affine(x.reshape(-1, x.shape[-1]), kernel, bias, self.dtype).reshape(*x.shape[:-1], self.features)


def linear(config: TransformerConfig, features: int, dtype: DTypeLike, name: str | None = None) -> Linear:
    return Linear(features, dtype, config.init_deviation, name=name)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def affine(
    x: Float[Array, "tokens width"],
    kernel: Float[Array, "width features"],
    bias: Float[Array, " features"] | None,
    dtype: DTypeLike,
) -> Float[Array, "tokens features"]:
    """Left to autodiff, the backward products would take a float32 operand whatever `dtype` is."""
    y = product("ti,io->to", x, kernel, dtype, x.dtype)
    return y if bias is None else y + bias.astype(x.dtype)


def _forward(x: Array, kernel: Array, bias: Array | None, dtype: DTypeLike) -> tuple[Array, Any]:
    return affine(x, kernel, bias, dtype), (x.astype(dtype), kernel.astype(dtype), bias)


def _backward(dtype: DTypeLike, saved: Any, cotangent: Array) -> tuple[Array, Array, Array | None]:
    x, kernel, bias = saved
    narrow = x.shape[1] <= cotangent.shape[1]
    d_kernel = over_tokens(x, cotangent, dtype) if narrow else over_tokens(cotangent, x, dtype).T
    d_bias = None if bias is None else cotangent.sum(axis=0, dtype=jnp.float32)
    return product("to,io->ti", cotangent, kernel, dtype, cotangent.dtype), d_kernel, d_bias


affine.defvjp(_forward, _backward)
