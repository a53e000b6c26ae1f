"""Ways to tell a model where a token stands."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


def sinusoids(length: int, width: int) -> Float[np.ndarray, "length width"]:
    """Section 3.5: sines in the even columns, cosines in the odd ones."""
    angles = np.arange(length)[:, None] / 10000 ** (np.arange(0, width, 2) / width)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(length, width).astype(np.float32)


def rotate(
    x: Float[Array, "batch length heads head_width"], positions: Int[Array, "batch length"], max_length: int
) -> Float[Array, "batch length heads head_width"]:
    """RoPE (Su et al. 2021): turns each pair of neighbouring features by an angle that grows with position."""
    table = jnp.asarray(sinusoids(max_length, x.shape[-1]))
    table = table.at[positions].get(mode="fill", fill_value=jnp.nan)[:, :, None]
    sin, cos = table[..., 0::2], table[..., 1::2]
    pairs = x.reshape(*x.shape[:-1], -1, 2)
    even, odd = pairs[..., 0], pairs[..., 1]
    return jnp.stack([even * cos - odd * sin, odd * cos + even * sin], axis=-1).reshape(x.shape)


def alibi(
    query_positions: Int[Array, "batch queries"], key_positions: Int[Array, "batch keys"], heads: int
) -> Float[Array, "batch heads queries keys"]:
    """ALiBi (Press et al. 2022): each head's scores fall with distance, at a slope of its own."""
    slopes = 2 ** (-8 * np.arange(1, heads + 1, dtype=np.float32) / heads)
    distance = jnp.abs(query_positions[:, None, :, None] - key_positions[:, None, None, :])
    return -distance * slopes[:, None, None]
