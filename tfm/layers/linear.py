"""Matrix products with operands in the compute precision, and parameters and results in float32."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tfm.layers import int8
from tfm.layers.config import TransformerConfig
from tfm.layers.layout import laid_out


def product(subscripts: str, a: Array, b: Array, dtype: DTypeLike) -> Array:
    return jnp.einsum(subscripts, a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


def over_tokens(
    a: Float[Array, "*batch tokens i"], b: Float[Array, "*batch tokens o"], dtype: DTypeLike
) -> Float[Array, "*batch i o"]:
    """aᵀb, which is the form of a weight's gradient. `a` should be the narrower, since it is copied."""
    return laid_out(product("...it,...to->...io", laid_out(a.astype(dtype).swapaxes(-1, -2)), b, dtype))


class Linear(nn.Module):
    features: int
    dtype: DTypeLike = jnp.float32
    deviation: float | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch features"]:
        init = nn.initializers.normal(self.deviation) if self.deviation else nn.initializers.xavier_uniform()
        kernel = self.param("kernel", init, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if rounded := int8.rounded(self, "kernel"):
            return rounded.after(x) + bias
        flat = x.reshape(-1, x.shape[-1])
        return (times(flat, kernel, self.dtype) + bias).reshape(*x.shape[:-1], self.features)


def linear(config: TransformerConfig, features: int, dtype: DTypeLike, name: str | None = None) -> Linear:
    return Linear(features, dtype, config.init_deviation, name=name)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def times(x: Float[Array, "tokens width"], kernel: Float[Array, "width features"], dtype: DTypeLike) -> Array:
    """Left to autodiff, the backward products would take a float32 operand whatever `dtype` is."""
    return product("ti,io->to", x, kernel, dtype)


def _forward(x: Array, kernel: Array, dtype: DTypeLike) -> tuple[Array, tuple[Array, Array]]:
    return times(x, kernel, dtype), (x.astype(dtype), kernel.astype(dtype))


def _backward(dtype: DTypeLike, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = saved
    narrow = x.shape[1] <= cotangent.shape[1]
    d_kernel = over_tokens(x, cotangent, dtype) if narrow else over_tokens(cotangent, x, dtype).T
    return product("to,io->ti", cotangent, kernel, dtype), d_kernel


times.defvjp(_forward, _backward)
