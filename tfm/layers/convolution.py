"""Filters over a word's characters, each with its maximum over the word (Kim et al. 2016)."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tfm.layers.linear import einsum


def highest_responses(
    characters: Int[Array, "*batch characters"],
    table: Float[Array, "alphabet width"],
    kernel: Float[Array, "size width filters"],
) -> Float[Array, "*batch filters"]:
    """Each filter's highest response to any `size` characters in a row."""
    vectors = table[characters]
    starts = characters.shape[-1] - len(kernel) + 1
    windows = jnp.stack([vectors[..., n : n + starts, :] for n in range(len(kernel))], axis=-2)
    return einsum("...psw,swf->...pf", windows, kernel).max(axis=-2)
