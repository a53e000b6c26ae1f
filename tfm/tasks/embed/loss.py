"""The loss of sentence embeddings: each query has to find its match among the texts of the batch."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfm.data.datasets.windows import WindowBatch
from tfm.inference.headed import Logits
from tfm.layers.attention import MASKED
from tfm.layers.linear import einsum
from tfm.runtime.devices import of_all_devices
from tfm.tasks.finetune.matching import MATCH, NEGATIVE, QUERY


class Comparison(NamedTuple):
    similarity: str
    of_unit_vectors: bool
    scale: float  # in the softmax


def nested_loss(
    logits: Logits, batch: WindowBatch, comparison: Comparison, sizes: Sequence[int | None]
) -> Float[Array, ""]:
    """The mean over the sizes that a vector may be cut to (Kusupati et al. 2022)."""
    return jnp.mean(jnp.stack([_contrastive_loss(logits[..., :size], batch, comparison) for size in sizes]))


def _contrastive_loss(logits: Logits, batch: WindowBatch, comparison: Comparison) -> Float[Array, ""]:
    """The cross-entropy of each query's match, among the whole batch's texts that are wrong for it."""
    vectors = logits.reshape(-1, logits.shape[-1])
    if comparison.of_unit_vectors:
        vectors *= jax.lax.rsqrt(jnp.square(vectors).sum(axis=-1, keepdims=True) + 1e-12)
    targets = jnp.reshape(batch.targets, (-1, 3))
    roles, numbers, _ = targets.T
    match, match_numbers = jnp.roll(vectors, -1, axis=0), jnp.roll(numbers, -1)
    similarities = partial(_similarities, comparison.similarity)
    right = comparison.scale * jax.vmap(similarities)(vectors[:, None], match[:, None]).ravel()

    other_roles, other_numbers, other_queries = of_all_devices(targets).T
    repeats = (other_numbers == match_numbers[:, None]) | (other_numbers == numbers[:, None])
    also_right = (other_roles == MATCH) & (other_queries == numbers[:, None])
    is_negative = ((other_roles == MATCH) | (other_roles == NEGATIVE)) & ~repeats & ~also_right
    others = comparison.scale * similarities(vectors, of_all_devices(vectors))
    wrong = jnp.where(is_negative, others, MASKED)

    losses = jnp.logaddexp(right, jax.nn.logsumexp(wrong, axis=-1)) - right
    return jnp.sum(losses * (roles == QUERY))


def _similarities(
    name: str, queries: Float[Array, "queries features"], candidates: Float[Array, "candidates features"]
) -> Float[Array, "queries candidates"]:
    """`SIMILARITIES`, with gradients."""
    if name in ("cosine", "dot"):
        return einsum("qf,cf->qc", queries, candidates)
    differences = queries[:, None] - candidates
    if name == "manhattan":
        return -jnp.abs(differences).sum(axis=-1)
    return -jnp.sqrt(jnp.square(differences).sum(axis=-1) + 1e-12)
