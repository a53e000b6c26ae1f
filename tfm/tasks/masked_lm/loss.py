"""BERT's two losses, which training, validation and `evaluate` all measure."""

import jax.numpy as jnp
import optax
from jaxtyping import Array

from tfm.data.datasets.masking import MaskedBatch, Targets
from tfm.layers.auxiliary import LOSSES, auxiliary_sums, auxiliary_weights
from tfm.layers.dropout import Seeds
from tfm.models.bert import Bert
from tfm.runtime.devices import Params
from tfm.training.evaluation import Sums

BERT_METRICS = ("mlm_loss", "mlm_accuracy", "nsp_loss", "nsp_accuracy")


def bert_sums(module: Bert, nsp: bool, params: Params, batch: MaskedBatch, seeds: Seeds | None = None) -> Sums:
    """With `seeds`, for training, there is dropout and no masked-LM accuracy, which would need all the logits."""
    model, masks, pairs = module.bind(params, mutable=LOSSES), batch.masks, batch.pairs
    states = model.features(
        batch.tokens, jnp.asarray(batch.type_ids), seeds, jnp.hstack([masks.indices, pairs.indices])
    )
    masked_states, cls_states = jnp.split(states, [masks.indices.shape[1]], axis=1)
    if seeds is None:
        sums = _classified("mlm", model.token_logits(masked_states), masks)
    else:
        sums = {"mlm_loss": model.token_loss(masked_states, masks.labels, jnp.asarray(masks.valid, jnp.float32))}
        sums |= auxiliary_sums(model, batch.tokens)
    if nsp:
        sums |= _classified("nsp", model.next_sentence_logits(cls_states), pairs)
    return sums


def bert_weights(batch: MaskedBatch) -> Sums:
    weights = {name: jnp.sum((batch.masks if name.startswith("mlm") else batch.pairs).valid) for name in BERT_METRICS}
    return weights | auxiliary_weights(batch.tokens)


def bert_scores(means: dict[str, float]) -> dict[str, float]:
    return {name: means[name] for name in BERT_METRICS if name in means}


def _classified(name: str, logits: Array, targets: Targets) -> Sums:
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.asarray(targets.labels))
    right = logits.argmax(axis=-1) == targets.labels
    return {f"{name}_loss": jnp.sum(losses * targets.valid), f"{name}_accuracy": 100 * jnp.sum(right & targets.valid)}
