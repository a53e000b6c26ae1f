"""Ways to pick from a row's states: at some tokens, or as the mean of a segment."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from tfm.layers.linear import einsum
from tfm.tokens import Tokens


def gather(
    x: Shaped[Any, "batch length ..."], indices: Int[Any, "batch indices"]
) -> Shaped[Array, "batch indices ..."]:
    return jnp.take_along_axis(jnp.asarray(x), jnp.expand_dims(indices, range(2, x.ndim)), axis=1)


def segment_means(
    states: Float[Array, "batch length width"],
    segment_ids: Int[Array, "batch length"],
    wanted: Int[Array, "batch indices"],
) -> Float[Array, "batch indices width"]:
    """The mean of each `wanted` segment, or zeros if it has no tokens."""
    members = (wanted[..., None] == segment_ids[:, None]) & (segment_ids[:, None] > 0)
    shares = members / jnp.maximum(members.sum(axis=-1, keepdims=True), 1)
    return einsum("bil,blw->biw", shares, states)


def summarised_at(
    states: Float[Array, "batch length width"],
    tokens: Tokens,
    indices: Int[Array, "batch indices"],
    counted: Bool[Array, "batch length"] | bool = True,
) -> Float[Array, "batch indices width"]:
    """The states at `indices`, for a model with no token that learns to stand for a text: its first is the mean."""
    means = segment_means(states, tokens.segment_ids * counted, gather(tokens.segment_ids, indices))
    is_first = gather(tokens.positions, indices) == 0
    return jnp.where(is_first[..., None], means, gather(states, indices))
