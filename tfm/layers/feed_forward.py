"""The position-wise feed-forward network (section 3.3)."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tfm.layers.config import TransformerConfig
from tfm.layers.linear import Affine, Linear, affine


def gelu(x: Array) -> Array:
    """x Φ(x) (Hendrycks and Gimpel 2016)."""
    return x / 2 * (1 + jax.lax.erf(x * math.sqrt(0.5)))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": gelu,
    "gelu_new": jax.nn.gelu,  # approximated by tanh
    "tanh": jnp.tanh,
}


def activate(name: str, x: Array) -> Array:
    """Computed in float32. The result has the type of x."""
    return ACTIVATIONS[name](x.astype(jnp.float32)).astype(x.dtype)


Activate = Callable[[str, Array], Array]


class FeedForward(nn.Module):
    config: TransformerConfig
    dtype: DTypeLike = jnp.float32
    affine: Affine = affine
    activate: Activate = activate

    def setup(self) -> None:
        config = self.config
        self.expand = Linear(config.ffn_width, self.dtype, config.init_deviation, self.affine)
        self.contract = Linear(config.width, self.dtype, config.init_deviation, self.affine)

    def __call__(self, x: Float[Array, "batch length width"]) -> Float[Array, "batch length width"]:
        return self._output(self.expand(x))

    def _output(self, hidden: Float[Array, "batch length ffn_width"]) -> Float[Array, "batch length width"]:
        return self.contract(self.activate(self.config.activation, hidden))
