"""How well a pretrained model does what it was pretrained for. `evaluate` and validation both measure this."""

import math
from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array

from tfm.data.datasets.masking import MaskedBatch, Targets
from tfm.data.datasets.streams import NO_TOKEN, StreamBatch
from tfm.layers.auxiliary import LOSSES, auxiliary_sums, auxiliary_weights
from tfm.layers.dropout import Seeds
from tfm.models.bert import Bert
from tfm.models.elmo import Elmo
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


def language_sums(module: Any, params: Params, batch: StreamBatch, seeds: Seeds | None = None) -> Sums:
    """Of a GPT, or of both directions of an ELMo."""
    model = module.bind(params, mutable=LOSSES)
    losses = model.losses(batch.tokens, *_labels(module, batch), seeds)
    return {"loss": jnp.stack(losses).sum()} | auxiliary_sums(model, batch.tokens)


def language_weights(module: Any, batch: StreamBatch) -> Sums:
    return {"loss": jnp.sum(jnp.stack(_labels(module, batch)) != NO_TOKEN)} | auxiliary_weights(batch.tokens)


def language_scores(means: dict[str, float]) -> dict[str, float]:
    return {"loss": means["loss"], "perplexity": math.exp(min(means["loss"], 700))}


def _labels(module: Any, batch: StreamBatch) -> list[Array]:
    directions = (batch.following, batch.preceding) if isinstance(module, Elmo) else (batch.following,)
    return [jnp.asarray(labels) for labels in directions]
