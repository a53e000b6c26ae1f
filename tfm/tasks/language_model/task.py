"""Predicting each token's neighbour, as the training loop sees it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfm.data.datasets.streams import NO_TOKEN, StreamBatch, StreamRows
from tfm.models.flops import stack_flops, vocabulary_flops
from tfm.training.task import Measure, Params, Sums, Task


@dataclass(frozen=True)
class NextTokenTask(Task):
    module: Any
    train: StreamRows
    valid: StreamRows

    @property
    def row_flops(self) -> float:
        config, length = self.module.config, self.train.row_tokens
        return stack_flops(config, config.layers, length) + vocabulary_flops(config, length)

    def rematerialised(self) -> Task | None:
        return replace(self, module=self.module.clone(remat=True))

    def labels(self, batch: StreamBatch) -> list[Array]:
        """For each of the model's directions."""
        return [jnp.asarray(batch.following)]

    def init(self, key: Array) -> Params:
        return self.module.init_body(key)

    def weights(self, batch: StreamBatch) -> Sums:
        return {"loss": jnp.sum(jnp.stack(self.labels(batch)) != NO_TOKEN)}

    def sums(self, params: Params, batch: StreamBatch, training: bool) -> Sums:
        seeds = jnp.asarray(batch.seeds) if training else None
        losses = self.module.apply(params, batch.tokens, *self.labels(batch), seeds, method="losses")
        return {"loss": jnp.stack(losses).sum()}

    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        loss = measure()["loss"]
        return {"loss": loss, "perplexity": math.exp(min(loss, 700))}


class BidirectionalTask(NextTokenTask):
    """The loss is the mean of the two directions'."""

    row_flops = 0

    def rematerialised(self) -> None:
        return None

    def labels(self, batch: StreamBatch) -> list[Array]:
        return [jnp.asarray(batch.following), jnp.asarray(batch.preceding)]

    def init(self, key: Array) -> Params:
        params, counts = super().init(key), self.train.corpus.counts + 1.0
        counts[[self.train.markers[0][0], self.train.markers[1][0]]] += self.train.units / 2
        # The output starts at the words' frequencies, which the first hundreds of steps would go to learning.
        params["params"]["bias"] = jnp.asarray(np.log(counts / counts.mean()), jnp.float32)
        return params
