"""Adversarial training by the fast gradient method (Miyato et al. 2017).

A model that reads its examples many times would learn them by heart. So a text's embeddings are moved a little, in the
direction that raises its loss the most.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tfm.data.datasets.windows import WindowBatch
from tfm.inference.headed import Headed, Logits
from tfm.layers.embedding import look_up
from tfm.runtime.devices import Params
from tfm.tokens import Tokens

Vectors = Float[Array, "batch length width"]
SegmentIds = Int[Array, "batch length"]


def adversarial_tokens(
    model: Headed, params: Params, batch: WindowBatch, loss: Callable[[Logits, WindowBatch], Array], size: float
) -> Tokens:
    """Half of the rows stay as they are, by chance. With every text moved, a model may learn to ignore its input."""
    tokens, fixed = batch.tokens, jax.lax.stop_gradient(params)

    def loss_at(vectors: Vectors) -> Array:
        return loss(model.at(fixed, tokens.with_vectors(vectors), batch.type_ids, None, batch.indices), batch)

    vectors = look_up(params["params"]["embedding"]["table"], tokens.ids, "token id")
    step = uphill(jax.lax.stop_gradient(vectors), jnp.asarray(tokens.segment_ids), loss_at)
    is_moved = jnp.asarray(batch.seeds)[:, None, None] % 2 == 0
    return tokens.with_vectors(vectors + jnp.where(is_moved, size * step, 0))


def uphill(vectors: Vectors, segment_ids: SegmentIds, loss: Callable[[Vectors], Array]) -> Vectors:
    """The gradient of each text, made as long as its vectors are on average, whatever else is in the batch."""
    gradient = jax.grad(loss)(vectors)
    gradient_norm = jnp.sqrt(_text_sums(jnp.sum(gradient**2, axis=-1), segment_ids))
    direction = gradient / jnp.where(gradient_norm > 0, gradient_norm, 1)[..., None]
    count = _text_sums(jnp.ones(segment_ids.shape), segment_ids)
    mean_length = _text_sums(jnp.linalg.norm(vectors, axis=-1), segment_ids) / count
    return mean_length[..., None] * direction


def _text_sums(x: Float[Array, "batch length"], segment_ids: SegmentIds) -> Float[Array, "batch length"]:
    """For each token, the sum of `x` over its text."""

    def of_row(values: Array, segments: Array) -> Array:
        return jax.ops.segment_sum(values, segments, len(segments) + 1)[segments]

    return jax.vmap(of_row)(x, segment_ids)
