"""The loss of an answer's start and end."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfm.data.datasets.windows import WindowBatch
from tfm.inference.headed import Logits
from tfm.layers.attention import MASKED


def span_loss(logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
    segments = jnp.take_along_axis(jnp.asarray(batch.tokens.segment_ids), batch.indices, axis=1) * batch.valid
    # A window has five tokens at least.
    members = segments[:, None] == jnp.arange(1, batch.tokens.ids.shape[1] // 5 + 1)[:, None]
    totals = jax.nn.logsumexp(jnp.where(members[..., None], logits[:, None], MASKED), axis=2)
    return (jnp.where(members.any(axis=-1, keepdims=True), totals, 0).sum() - jnp.sum(logits * batch.targets)) / 2
