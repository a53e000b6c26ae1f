"""Ways to tell a model where a token stands."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tfm.layers.config import TransformerConfig


def sinusoids(
    length: int, width: int, base: float = 10_000, interleaved: bool = True
) -> Float[np.ndarray, "length width"]:
    """Section 3.5: sines in the even columns and cosines in the odd ones, or else each in one half."""
    angles = np.arange(length)[:, None] / base ** (np.arange(0, width, 2) / width)
    waves = np.stack([np.sin(angles), np.cos(angles)], axis=-1 if interleaved else -2)
    return waves.reshape(length, width).astype(np.float32)


def added_sinusoids(config: TransformerConfig) -> Float[np.ndarray, "max_length width"]:
    """Those that a model adds to its embeddings."""
    if not config.fairseq_sinusoids:
        return sinusoids(config.max_length, config.width, interleaved=config.interleaved)
    base = 10_000 ** (config.width / max(1, config.width - 2))
    return sinusoids(config.max_length + 2, config.width, base, config.interleaved)[2:]


def rotate(
    x: Float[Array, "batch length heads head_width"],
    positions: Int[Array, "batch length"],
    max_length: int,
    base: float = 10_000,
    interleaved: bool = True,
) -> Float[Array, "batch length heads head_width"]:
    """RoPE (Su et al. 2021): turns each pair of features by an angle that grows with position."""
    table = jnp.asarray(sinusoids(max_length, x.shape[-1], base))
    table = table.at[positions].get(mode="fill", fill_value=jnp.nan)[:, :, None]
    sin, cos = table[..., 0::2], table[..., 1::2]
    if interleaved:
        pairs = x.reshape(*x.shape[:-1], -1, 2)
        first, second = pairs[..., 0], pairs[..., 1]
    else:
        first, second = jnp.split(x, 2, axis=-1)
    turned = [first * cos - second * sin, second * cos + first * sin]
    return jnp.stack(turned, axis=-1 if interleaved else -2).reshape(x.shape)


def alibi(
    query_positions: Int[Array, "batch queries"], key_positions: Int[Array, "batch keys"], heads: int
) -> Float[Array, "batch heads queries keys"]:
    """ALiBi (Press et al. 2022): each head's scores fall with distance, at a slope of its own."""
    slopes = 2 ** (-8 * np.arange(1, heads + 1, dtype=np.float32) / heads)
    distance = jnp.abs(query_positions[:, None, :, None] - key_positions[:, None, None, :])
    return -distance * slopes[:, None, None]


def relative_bias(
    table: Float[Array, "buckets heads"],
    query_positions: Int[Array, "batch queries"],
    key_positions: Int[Array, "#batch keys"],
    causal: bool,
    farthest: int,
) -> Float[Array, "batch heads queries keys"]:
    """T5's (Raffel et al. 2020): each head learns a bias for each bucket of distances.

    Unless `causal`, the second half of the buckets is for the keys that come after the query.
    """
    ahead = key_positions[:, None, :] - query_positions[:, :, None]
    count = len(table) if causal else len(table) // 2
    buckets = jnp.asarray(_buckets(count, farthest))[jnp.minimum(jnp.abs(ahead), farthest)]
    if not causal:
        buckets += count * (ahead > 0)
    return jnp.moveaxis(jnp.asarray(table)[buckets], -1, 1)


def _buckets(count: int, farthest: int) -> Int[np.ndarray, " distances"]:
    """Half of the buckets hold one distance each, and the others grow geometrically."""
    exact, distances = count // 2, np.arange(farthest + 1)
    share = np.log(np.maximum(distances, exact) / exact) / np.log(farthest / exact)
    # A distance on a border, such as 64, belongs to the later bucket, however its logarithm is rounded.
    far = exact + np.floor(share * (count - exact) + 1e-9).astype(int)
    return np.where(distances < exact, distances, np.minimum(far, count - 1))
