"""`highest_responses` by look-ups, with no product for each character."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from tfm.layers.linear import einsum


def tabled_responses(characters: Array, table: Array, kernel: Array) -> Array:
    """There are so few characters that a filter's response to each, at each of its offsets, is a small table."""
    responses = list(enumerate(einsum("cw,swf->scf", table, kernel)))
    starts = characters.shape[-1] - len(kernel) + 1
    everywhere: Any = sum(response[characters[..., n : n + starts]] for n, response in responses)
    best = everywhere.argmax(axis=-2)
    # Looked up again, so that the gradient goes through the best place alone.
    filters = jnp.arange(kernel.shape[-1])
    highest: Any = sum(response[jnp.take_along_axis(characters, best + n, -1), filters] for n, response in responses)
    return highest
