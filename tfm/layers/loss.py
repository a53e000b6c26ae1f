"""Cross-entropy over a vocabulary, with label smoothing (section 5.4)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.layers.linear import einsum


def vocabulary_loss(
    states: Float[Array, "batch length width"],
    table: Float[Array, "vocab width"],
    labels: Int[Array, "batch length"],
    weights: Float[Array, "batch length"],
    smoothing: float = 0.0,
    dtype: DTypeLike = jnp.float32,
    bias: Float[Array, " vocab"] | None = None,
) -> Float[Array, ""]:
    """The weighted sum of the losses at all positions. The logits are states · tableᵀ + bias."""
    logits = einsum("blw,vw->blv", states, table, dtype)
    if bias is not None:
        logits += bias
    targets = (1 - smoothing) * jax.nn.one_hot(labels, len(table)) + smoothing / len(table)
    losses = -jnp.sum(targets * jax.nn.log_softmax(logits), axis=-1)
    return jnp.sum(weights * losses)


VocabularyLoss = Callable[..., Array]
