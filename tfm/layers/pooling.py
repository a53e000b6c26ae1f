"""Means over the segments of packed rows."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tfm.layers.linear import product
from tfm.tokens import Tokens


def segment_means(
    states: Float[Array, "batch length width"],
    segment_ids: Int[Array, "batch length"],
    wanted: Int[Array, "batch places"],
) -> Float[Array, "batch places width"]:
    """The mean of each `wanted` segment, or zeros if it has no tokens."""
    members = (wanted[..., None] == segment_ids[:, None]) & (segment_ids[:, None] > 0)
    return product("bpl,blw->bpw", members / jnp.maximum(members.sum(axis=-1, keepdims=True), 1), states)


def summarised_at(
    states: Float[Array, "batch length width"],
    tokens: Tokens,
    places: Int[Array, "batch places"],
    counted: Bool[Array, "batch length"] | bool = True,
) -> Float[Array, "batch places width"]:
    """The states at `places`, for a model with no token that learns to stand for a text: its first is the mean."""
    segments, positions = (jnp.take_along_axis(jnp.asarray(x), places, axis=1) for x in tokens[1:])
    means = segment_means(states, tokens.segment_ids * counted, segments)
    return jnp.where(positions[..., None] == 0, means, jnp.take_along_axis(states, places[..., None], axis=1))
