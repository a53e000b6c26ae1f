"""Layer normalisation (Ba et al. 2016)."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def layer_norm(
    x: Float[Array, "*batch width"], scale: Float[Array, " width"], bias: Float[Array, " width"], epsilon: float
) -> Float[Array, "*batch width"]:
    """Computed in float32. The result has the type of x."""
    centred = x - x.mean(axis=-1, keepdims=True, dtype=jnp.float32)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    y = centred * jax.lax.rsqrt(variance + epsilon) * scale + bias
    return y.astype(x.dtype)


Normalise = Callable[[Array, Array, Array, float], Array]


class LayerNorm(nn.Module):
    epsilon: float
    layer_norm: Normalise = layer_norm

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return self.layer_norm(x, scale, bias, self.epsilon)
