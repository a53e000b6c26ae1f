"""Matrix products. Their operands are in a model's `dtype`; parameters and sums are in float32."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tfm.layers.config import TransformerConfig
from tfm.layers.operations import PLAIN, Operations


def einsum(subscripts: str, a: Array, b: Array, dtype: DTypeLike | None = None, out: DTypeLike = jnp.float32) -> Array:
    """`jnp.einsum` of operands in `dtype`, or else in their own, with a result in `out`."""
    dtype = jnp.dtype(dtype or jnp.result_type(a, b))
    precision = None
    # JAX's default lets hardware round float32 operands. A default that the user has set stands.
    if dtype == jnp.float32 and not jax.config.values["jax_default_matmul_precision"]:
        precision = "highest"
    return jnp.einsum(subscripts, a.astype(dtype), b.astype(dtype), precision=precision, preferred_element_type=out)


def affine(
    x: Float[Array, "*batch width"],
    kernel: Float[Array, "width features"],
    bias: Float[Array, " features"] | None,
    dtype: DTypeLike,
) -> Float[Array, "*batch features"]:
    """xW + b, with the type of x."""
    y = einsum("...i,io->...o", x, kernel, dtype)
    if bias is not None:
        y += bias
    return y.astype(x.dtype)


class Linear(nn.Module):
    features: int
    dtype: DTypeLike = jnp.float32
    operations: Operations = PLAIN
    stddev: float | None = None  # of the first weights; Xavier's if not set
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch features"]:
        init = nn.initializers.normal(self.stddev) if self.stddev else nn.initializers.xavier_uniform()
        kernel = self.param("kernel", init, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,)) if self.use_bias else None
        return self.operations[affine](x, kernel, bias, self.dtype)


class Layer(nn.Module):
    """A part of a Transformer, which makes its linear layers as the config says."""

    config: TransformerConfig
    dtype: DTypeLike = jnp.float32
    operations: Operations = PLAIN

    @nn.nowrap
    def linear(self, features: int) -> Linear:
        return Linear(features, self.dtype, self.operations, self.config.init_deviation, self.config.biases)
