"""`activate` for bfloat16 states, with no float32 array of their size kept for the gradient."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tfm.layers.feed_forward import activate


def recomputed_activate(name: str, x: Array) -> Array:
    """The gradient computes the activation again, which costs less than keeping it."""
    if x.dtype == jnp.float32:
        return activate(name, x)
    return jax.checkpoint(partial(activate, name))(x)
