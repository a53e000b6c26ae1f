"""Any problem on any backbone, as the training loop sees it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfm.data.datasets.windows import WindowBatch, WindowRows
from tfm.inference.network import Encoded, Network, with_head
from tfm.layers.auxiliary import auxiliary_weights
from tfm.layers.config import TransformerConfig
from tfm.models.flops import stack_flops
from tfm.models.heads import HEAD, TABLE
from tfm.runtime import cluster
from tfm.runtime.devices import Params
from tfm.tasks.finetune.problem import Problem
from tfm.training.evaluation import Sums
from tfm.training.task import Measure, Task


@dataclass(frozen=True)
class FinetuningTask(Task):
    problem: Problem
    network: Network
    scorer: Network  # as `predict` runs it
    train: WindowRows
    encoded: Encoded  # the examples to validate on
    whole_table: bool = False  # the optimizer is to see all the embeddings, or none of them

    @property
    def valid(self) -> Any:  # type: ignore[override]
        return self.encoded.rows

    def init(self, key: Array) -> Params:
        params = self.network.init(key)
        return with_head(params, self.problem.first_head(params["params"].get(HEAD, {}), self.train.windows))

    @property
    def splits(self) -> bool:
        return not self.problem.whole_batch

    @property
    def row_flops(self) -> float:
        config = self.network.backbone.config
        counted = isinstance(config, TransformerConfig) and not self.network.frozen
        return stack_flops(config, config.layers, self.train.row_tokens) if counted else 0

    def rematerialised(self) -> Task | None:
        backbone: Any = self.network.backbone
        if self.network.frozen or not isinstance(backbone.config, TransformerConfig):
            return None
        return replace(self, network=self.network._replace(backbone=backbone.clone(remat=True)))

    @cached_property
    def _used_ids(self) -> np.ndarray | None:
        """The embeddings that have a gradient, if not all. On a CPU, updating all would double a small model's step."""
        reads_spellings = np.ndim(self.problem.tokenizer.unknown_id)
        if self.whole_table or self.network.frozen or self.problem.options.lm_weight or reads_spellings:
            return None
        return np.array(sorted({0}.union(*(window.ids for window in self.train.windows))), np.int32)

    def trains(self, path: tuple[str, ...]) -> bool | np.ndarray:
        if self.network.frozen:
            return path[0] == HEAD
        return self._used_ids if path == TABLE and self._used_ids is not None else True

    def weights(self, batch: WindowBatch) -> Sums:
        weights = {"loss": self.problem.weight(batch), "lm_loss": jnp.sum(batch.tokens.positions > 0)}
        return weights | auxiliary_weights(batch.tokens)

    def sums(self, params: Params, batch: WindowBatch, training: bool) -> Sums:
        assert training, "`validate` takes its loss from the pass that predicts"
        network, used, seeds = self.network, self._used_ids, jnp.asarray(batch.seeds)
        if used is not None:
            config = network.backbone.config.updated({"vocab_size": len(used)})
            network = network._replace(backbone=network.backbone.clone(config=config))
            ids = jnp.asarray(np.searchsorted(used, np.arange(used[-1] + 1)))[batch.tokens.ids]
            batch = batch._replace(tokens=batch.tokens._replace(ids=ids))
        logits, others = network.in_training(params, batch, seeds, self.problem.options.lm_weight)
        return {"loss": self.problem.loss(logits, batch)} | others

    @cached_property
    def _measure(self) -> Any:
        return jax.jit(lambda logits, batch: (self.problem.loss(logits, batch), self.problem.weight(batch)))

    @cached_property
    def _own_share(self) -> Encoded:
        """Of the examples to validate on."""
        examples, readings, _ = self.encoded
        return Encoded.of(list(cluster.own_share(examples)), list(cluster.own_share(readings)))

    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        """One pass gives the predictions and the loss."""
        sums = [np.zeros(2)]
        size = self.problem.options.batch_size
        watch = [] if self.problem.whole_batch else [lambda *x: sums.append(self._measure(*x))]
        own = self._own_share.predict(self.problem, self.scorer, params, size, *watch)
        predictions = [prediction for share in cluster.gather(own) for prediction in share]
        if self.problem.whole_batch:
            loss = self.problem.whole_loss(self.encoded.examples, predictions)
        else:
            loss = float(np.divide(*np.sum(cluster.gather(np.sum(sums, axis=0)), axis=0)))
        scores = self.problem.score(self.encoded.examples, predictions)
        return {"loss": loss} | {name: scores[name] or 0.0 for name in self.problem.metrics}
