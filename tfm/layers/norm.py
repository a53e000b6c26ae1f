"""Layer normalisation (Ba et al. 2016), and RMSNorm (Zhang and Sennrich 2019)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfm.layers.config import TransformerConfig
from tfm.layers.operations import PLAIN, Operations


def layer_norm(
    x: Float[Array, "*batch width"], scale: Float[Array, " width"], bias: Float[Array, " width"], epsilon: float
) -> Float[Array, "*batch width"]:
    """Computed in float32. The result has the type of x."""
    centred = x - x.mean(axis=-1, keepdims=True, dtype=jnp.float32)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    y = centred * jax.lax.rsqrt(variance + epsilon) * scale + bias
    return y.astype(x.dtype)


class LayerNorm(nn.Module):
    width: int
    epsilon: float
    operations: Operations = PLAIN
    use_bias: bool = True

    def setup(self) -> None:
        self.scale = self.param("scale", nn.initializers.ones, (self.width,))
        if self.use_bias:
            self.bias = self.param("bias", nn.initializers.zeros, (self.width,))
        else:
            self.bias = jnp.zeros(self.width)

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return self.operations[layer_norm](x, self.scale, self.bias, self.epsilon)


class RMSNorm(nn.Module):
    width: int
    epsilon: float

    def setup(self) -> None:
        self.scale = self.param("scale", nn.initializers.ones, (self.width,))

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        """Computed in float32. The result has the type of x."""
        mean_square = jnp.square(x.astype(jnp.float32)).mean(axis=-1, keepdims=True)
        y = x * jax.lax.rsqrt(mean_square + self.epsilon) * self.scale
        return y.astype(x.dtype)


def make_norm(
    config: TransformerConfig, operations: Operations = PLAIN, name: str | None = None
) -> LayerNorm | RMSNorm:
    if config.norm_kind == "rms":
        return RMSNorm(config.width, config.norm_epsilon, name=name)
    return LayerNorm(config.width, config.norm_epsilon, operations, config.biases, name=name)
