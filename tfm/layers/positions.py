"""Ways to tell a model where a token stands."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


def sinusoids(length: int, width: int) -> Float[np.ndarray, "length width"]:
    """Section 3.5: sines in the even columns, cosines in the odd ones."""
    angles = np.arange(length)[:, None] / 10000 ** (np.arange(0, width, 2) / width)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(length, width).astype(np.float32)


def rotate(
    x: Float[Array, "batch length heads depth"], positions: Int[Array, "batch length"], max_length: int
) -> Float[Array, "batch length heads depth"]:
    """RoPE (Su et al. 2021): turns each pair of neighbouring features by an angle that grows with position."""
    table = jnp.asarray(sinusoids(max_length, x.shape[-1]))
    table = table.at[positions].get(mode="fill", fill_value=jnp.nan)[:, :, None]
    sin, cos = table[..., 0::2], table[..., 1::2]
    pairs = x.reshape(*x.shape[:-1], -1, 2)
    even, odd = pairs[..., 0], pairs[..., 1]
    return jnp.stack([even * cos - odd * sin, odd * cos + even * sin], axis=-1).reshape(x.shape)


def neighbour_biases(heads: int, depth: int) -> tuple[Float[np.ndarray, " width"], Float[np.ndarray, " width"]]:
    """Query and key biases under which, with RoPE, half the heads look at the tokens 1, -1, 2, -2, ... places away.

    A query bias is its key bias turned by the head's offset, so the two line up at that distance. Only the quickly
    turning features take part, which leaves the slow ones to match on content.
    """
    head = np.arange(heads)[:, None]
    offsets, speeds = (head // 2 + 1) * (-1) ** head, 10000 ** (-np.arange(0, depth, 2) / depth)
    quick = speeds > 0.05
    keys = np.sqrt(9 * np.sqrt(depth) / quick.sum()) * quick * (head < (heads + 1) // 2) + 0j
    queries = keys * np.exp(1j * offsets * speeds)
    return queries.view(float).ravel().astype(np.float32), keys.view(float).ravel().astype(np.float32)


def alibi(
    query_positions: Int[Array, "batch queries"], key_positions: Int[Array, "batch keys"], heads: int
) -> Float[Array, "batch heads queries keys"]:
    """ALiBi (Press et al. 2022): each head's scores fall with distance, at a slope of its own."""
    slopes = 2 ** (-8 * np.arange(1, heads + 1, dtype=np.float32) / heads)
    distance = jnp.abs(query_positions[:, None, :, None] - key_positions[:, None, None, :])
    return -distance * slopes[:, None, None]
