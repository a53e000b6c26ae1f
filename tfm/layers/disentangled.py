"""DeBERTa's disentangled attention (He et al. 2021, section 3.1): a token's content also attends to distances."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tfm.layers.attention import KeyValues, Mask, MultiHeadAttention
from tfm.layers.linear import einsum


class Distances(NamedTuple):
    """A learned vector for each bucket of distances, and the bucket of each query and key."""

    vectors: Float[Array, "buckets width"]
    buckets: Int[Array, "batch queries keys"]


class DisentangledAttention(MultiHeadAttention):
    """Distances are projected by the same matrices as contents are, as in DeBERTa-v2 and v3."""

    def __call__(
        self,
        x: Float[Array, "batch queries width"],
        key_values: KeyValues,
        mask: Mask,
        positions: Int[Array, "batch queries"] | None = None,
        bias: Distances | None = None,  # type: ignore[override]
    ) -> Float[Array, "batch queries width"]:
        assert bias is not None
        vectors, buckets = bias.vectors[None].astype(x.dtype), bias.buckets[:, None]
        q = self.split_heads(self.query(x))
        (distance_queries,) = self.split_heads(self.query(vectors))
        (distance_keys,) = self.split_heads(self.key(vectors))

        content_to_position = jnp.take_along_axis(einsum("bqhd,rhd->bhqr", q, distance_keys), buckets, axis=3)
        position_to_content = jnp.take_along_axis(
            einsum("bkhd,rhd->bhrk", key_values.keys, distance_queries), buckets, axis=2
        )
        # A score has three terms, so it is divided by √(3d). `attend` divides the first by √d.
        scores = (content_to_position + position_to_content) / math.sqrt(3 * self.config.head_width)
        return self.attended(q / math.sqrt(3), key_values, mask, scores, x.dtype)


def distance_buckets(
    query_positions: Int[Array, "batch queries"], key_positions: Int[Array, "#batch keys"], count: int, farthest: int
) -> Int[Array, "batch queries keys"]:
    """The first half of the buckets is for the keys that come after the query."""
    behind = query_positions[:, :, None] - key_positions[:, None, :]
    steps = jnp.asarray(_steps(count // 2, farthest))[jnp.minimum(jnp.abs(behind), farthest)]
    return jnp.clip(count // 2 + jnp.sign(behind) * steps, 0, count - 1)


def _steps(count: int, farthest: int) -> Int[np.ndarray, " distances"]:
    """From the middle bucket. Half of them are one distance each, and the others grow geometrically."""
    exact, distances = count // 2, np.arange(farthest + 1)
    share = np.log(np.maximum(distances, exact) / exact) / np.log((farthest - 1) / exact)
    far = exact + np.ceil(share * (exact - 1) - 1e-9).astype(int)
    return np.where(distances <= exact, distances, far)
