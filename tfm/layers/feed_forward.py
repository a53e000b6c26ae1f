"""The position-wise feed-forward network (section 3.3)."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfm.layers.linear import Layer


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


class FeedForward(Layer):
    """f(xW₁ + b₁)W₂ + b₂. In a gated one (Shazeer 2020), f of another projection multiplies the first."""

    def setup(self) -> None:
        self.expand = self.linear(self.config.ffn_width)
        self.gate = self.linear(self.config.ffn_width)
        self.contract = self.linear(self.config.width)

    def __call__(self, x: Float[Array, "batch length width"]) -> Float[Array, "batch length width"]:
        gate = self.gate(x) if self.config.gated else None
        return self.operations[contracted](self, self.expand(x), gate)


def contracted(layer: FeedForward, hidden: Array, gate: Array | None) -> Array:
    """The activation, and the second product."""
    f = partial(layer.operations[activate], layer.config.nonlinearity)
    return layer.contract(f(hidden) if gate is None else f(gate) * hidden)
