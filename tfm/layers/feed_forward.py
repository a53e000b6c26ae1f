"""The position-wise feed-forward network (section 3.3)."""

import math
from collections.abc import Callable
from functools import partial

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
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


def activate(name: str, x: Array) -> Array:
    """Computed in float32. The result has the type of x."""
    return ACTIVATIONS[name](x.astype(jnp.float32)).astype(x.dtype)


Activate = Callable[[str, Array], Array]
Hidden = Float[Array, "batch length ffn_width"]


class FeedForward(nn.Module):
    """f(xW₁ + b₁)W₂ + b₂. In a gated one (Shazeer 2020), f of another projection multiplies the first."""

    config: TransformerConfig
    dtype: DTypeLike = jnp.float32
    affine: Affine = affine
    activate: Activate = activate

    def setup(self) -> None:
        config = self.config
        linear = partial(
            Linear, dtype=self.dtype, stddev=config.init_deviation, affine=self.affine, use_bias=config.biases
        )
        self.expand = linear(config.ffn_width)
        self.gate = linear(config.ffn_width)
        self.contract = linear(config.width)

    def __call__(self, x: Float[Array, "batch length width"]) -> Float[Array, "batch length width"]:
        gate = self.gate(x) if self.config.gated else None
        return self._output(self.expand(x), gate)

    def _output(self, hidden: Hidden, gate: Hidden | None) -> Float[Array, "batch length width"]:
        activate = partial(self.activate, self.config.nonlinearity)
        hidden = activate(hidden) if gate is None else activate(gate) * hidden
        return self.contract(hidden)
