"""Predicting each token's neighbour, as the training loop sees it."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfm.data.datasets.streams import StreamBatch, StreamRows
from tfm.models.flops import stack_flops, vocabulary_flops
from tfm.runtime.devices import Params
from tfm.tasks.language_model.loss import language_scores, language_sums, language_weights
from tfm.training.evaluation import Sums
from tfm.training.task import Measure, Task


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

    def init(self, key: Array) -> Params:
        return self.module.init_body(key)

    def weights(self, batch: StreamBatch) -> Sums:
        return language_weights(self.module, batch)

    def sums(self, params: Params, batch: StreamBatch, training: bool) -> Sums:
        return language_sums(self.module, params, batch, jnp.asarray(batch.seeds) if training else None)

    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        return language_scores(measure())


class BidirectionalTask(NextTokenTask):
    """The loss is the mean of the two directions'."""

    row_flops = 0

    def rematerialised(self) -> None:
        return None

    def init(self, key: Array) -> Params:
        params, counts = super().init(key), self.train.corpus.counts + 1.0
        counts[[self.train.markers[0][0], self.train.markers[1][0]]] += self.train.units / 2
        # The output starts at the words' frequencies, which the first hundreds of steps would go to learning.
        params["params"]["bias"] = jnp.asarray(np.log(counts / counts.mean()), jnp.float32)
        return params
