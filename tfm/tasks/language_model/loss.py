"""The loss of a GPT and of an ELMo, which training, validation and `evaluate` all measure."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from tfm.data.datasets.streams import NO_TOKEN, StreamBatch
from tfm.layers.auxiliary import LOSSES, auxiliary_sums, auxiliary_weights
from tfm.layers.dropout import Seeds
from tfm.models.elmo import Elmo
from tfm.runtime.devices import Params
from tfm.training.evaluation import Sums


def language_sums(module: Any, params: Params, batch: StreamBatch, seeds: Seeds | None = None) -> Sums:
    """Of a GPT, or of both directions of an ELMo."""
    model = module.bind(params, mutable=LOSSES)
    losses = model.losses(batch.tokens, *labels_of(module, batch), seeds)
    return {"loss": jnp.stack(losses).sum()} | auxiliary_sums(model, batch.tokens)


def language_weights(module: Any, batch: StreamBatch) -> Sums:
    return {"loss": jnp.sum(jnp.stack(labels_of(module, batch)) != NO_TOKEN)} | auxiliary_weights(batch.tokens)


def language_scores(means: dict[str, float]) -> dict[str, float]:
    return {"loss": means["loss"], "perplexity": math.exp(min(means["loss"], 700))}


def labels_of(module: Any, batch: StreamBatch) -> list[Array]:
    directions = (batch.following, batch.preceding) if isinstance(module, Elmo) else (batch.following,)
    return [jnp.asarray(labels) for labels in directions]
