"""Matrix products with operands in the compute precision, and parameters and results in float32."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tfm.layers.config import TransformerConfig


def product(subscripts: str, a: Array, b: Array, dtype: DTypeLike) -> Array:
    return jnp.einsum(subscripts, a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


class Linear(nn.Module):
    features: int
    dtype: DTypeLike = jnp.float32
    deviation: float | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch features"]:
        init = nn.initializers.normal(self.deviation) if self.deviation else nn.initializers.xavier_uniform()
        kernel = self.param("kernel", init, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        flat = x.reshape(-1, x.shape[-1])
        y = flat @ kernel if jnp.dtype(self.dtype) == jnp.float32 else _bfloat16_product(flat, kernel)
        return (y + bias).reshape(*x.shape[:-1], self.features)


def linear(config: TransformerConfig, features: int, dtype: DTypeLike, name: str | None = None) -> Linear:
    return Linear(features, dtype, config.init_deviation, name=name)


@jax.custom_vjp
def _bfloat16_product(x: Float[Array, "tokens width"], kernel: Float[Array, "width features"]) -> Array:
    """Left to autodiff, the two backward products would take a float32 operand and run at its speed."""
    return product("ti,io->to", x, kernel, jnp.bfloat16)


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return _bfloat16_product(x, kernel), (x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16))


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = saved
    return product("to,io->ti", cotangent, kernel, jnp.bfloat16), product("ti,to->io", x, cotangent, jnp.bfloat16)


_bfloat16_product.defvjp(_forward, _backward)
