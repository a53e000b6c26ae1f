"""LayerNorm (Ba et al. 2016), with its gradient written out: that takes half the passes over memory of autodiff's."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfm.layers.fast_norm import narrow_norm
from tfm.layers.linear import product


class LayerNorm(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        if x.dtype == jnp.bfloat16:
            return narrow_norm(x, scale, bias, self.epsilon)
        return _normalise(x, scale, self.epsilon) + bias


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _normalise(x: Array, scale: Array, epsilon: float) -> Array:
    return _forward(x, scale, epsilon)[0]


def _forward(x: Array, scale: Array, epsilon: float) -> tuple[Array, tuple[Array, Array, Array]]:
    centred = x - x.mean(axis=-1, keepdims=True)
    inverse_deviation = jax.lax.rsqrt((centred * centred).mean(axis=-1, keepdims=True) + epsilon)
    unit = centred * inverse_deviation
    return unit * scale, (unit, inverse_deviation, scale)


def _backward(_: float, saved: tuple[Array, Array, Array], cotangent: Array) -> tuple[Array, Array]:
    unit, inverse_deviation, scale = saved
    width = unit.shape[-1]
    aligned = cotangent * unit
    d_mean, d_deviation = (product("...w,w->...", x, scale)[..., None] / width for x in (cotangent, aligned))
    return inverse_deviation * (cotangent * scale - d_mean - unit * d_deviation), aligned.reshape(-1, width).sum(axis=0)


_normalise.defvjp(_forward, _backward)
