"""Any problem on any backbone, as the training loop sees it."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfm.data.datasets.windows import WindowBatch, WindowRows
from tfm.data.readers.examples import Example
from tfm.inference.headed import Headed, Logits, head_of, with_head
from tfm.inference.jax_network import JaxNetwork
from tfm.layers.auxiliary import LOSSES, auxiliary_sums, auxiliary_weights
from tfm.layers.config import TransformerConfig
from tfm.models.flops import stack_flops
from tfm.models.heads import HEAD, TABLE
from tfm.runs.spec import TextLimits
from tfm.runtime import cluster
from tfm.runtime.devices import Params
from tfm.tasks.finetune.adversarial import adversarial_tokens
from tfm.tasks.finetune.matching import MatchProblem
from tfm.tasks.finetune.problem import Problem, Reading
from tfm.tasks.finetune.verdict import deviation, say_verdict
from tfm.tokens import Tokens
from tfm.training.evaluation import Sums
from tfm.training.records import Record
from tfm.training.task import Baseline, Measure, Task


@dataclass(frozen=True, kw_only=True)
class HeadedTask(Task):
    """Whatever its targets are."""

    problem: Problem
    model: Headed
    plain: Any  # the backbone as a loaded model has it, to validate with
    train: WindowRows
    valid: WindowRows | None  # a run of no steps may have none
    whole_table: bool = False  # the optimizer is to see all the embeddings, or none of them
    adversarial: float = 0.0

    @property
    def frozen(self) -> bool:
        return self.problem.options.freeze

    def init(self, key: Array) -> Params:
        return self.model.init(key)

    @property
    def row_flops(self) -> float:
        config = self.model.backbone.config
        counted = isinstance(config, TransformerConfig) and not self.frozen
        return stack_flops(config, config.layers, self.train.row_tokens) if counted else 0

    def rematerialised(self) -> Task | None:
        backbone: Any = self.model.backbone
        if self.frozen or not isinstance(backbone.config, TransformerConfig):
            return None
        return replace(self, model=self.model._replace(backbone=backbone.clone(remat=True)))

    @cached_property
    def _used_ids(self) -> np.ndarray | None:
        """The embeddings that have a gradient, if not all. On a CPU, updating all would double a small model's step."""
        reads_spellings = np.ndim(self.problem.tokenizer.unknown_id)
        if self.whole_table or self.frozen or self.problem.options.lm_weight or reads_spellings:
            return None
        return np.array(sorted({0}.union(*(window.ids for window in self.train.windows))), np.int32)

    def trains(self, path: tuple[str, ...]) -> bool | np.ndarray:
        if self.frozen:
            return path[0] == HEAD
        return self._used_ids if path == TABLE and self._used_ids is not None else True

    def weights(self, batch: WindowBatch) -> Sums:
        weights = {"lm_loss": jnp.sum(batch.tokens.positions > 0)}
        return weights | auxiliary_weights(batch.tokens)

    def sums(self, params: Params, batch: WindowBatch, training: bool) -> Sums:
        assert training, "`validate` takes its loss from the pass that predicts"
        model, used, seeds = self.model, self._used_ids, jnp.asarray(batch.seeds)
        if used is not None:
            config = model.backbone.config.updated({"vocab_size": len(used)})
            model = model._replace(backbone=model.backbone.clone(config=config))
            ids = jnp.asarray(np.searchsorted(used, np.arange(used[-1] + 1)))[batch.tokens.ids]
            batch = batch._replace(tokens=batch.tokens._replace(ids=ids))
        if self.adversarial:
            batch = batch._replace(tokens=adversarial_tokens(model, params, batch, self.loss, self.adversarial))

        backbone, sums = model.backbone.bind(params, mutable=LOSSES), {}
        if lm_weight := self.problem.options.lm_weight:
            x, loss = backbone.features_and_loss(batch.tokens, _following(batch.tokens), seeds, batch.indices)
            sums["lm_loss"] = lm_weight * loss
        else:
            x = model.features(backbone, batch.tokens, batch.type_ids, None if self.frozen else seeds, batch.indices)
        if self.frozen:
            x = jax.lax.stop_gradient(x)
        else:
            sums |= auxiliary_sums(backbone, batch.tokens)
        return {"loss": self.loss(model.logits(params, x, seeds), batch)} | sums

    @abstractmethod
    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]: ...

    def network(self, params: Params) -> JaxNetwork:
        return JaxNetwork(self.plain, params, TextLimits(self.problem.limit))

    def windows_in(self, rows: int) -> int:
        """On average."""
        packed = self.valid or self.train
        return rows * len(packed.windows) // len(packed)


@dataclass(frozen=True, kw_only=True)
class FinetuningTask(HeadedTask):
    """On labelled examples."""

    examples: list[Example]
    readings: list[Reading]
    valid_examples: list[Example]
    valid_readings: list[Reading]

    def init(self, key: Array) -> Params:
        params = self.model.init(key)
        return with_head(params, self.problem.first_head(head_of(params), self.train.windows))

    @property
    def splits(self) -> bool:
        return not self.problem.whole_batch

    def weights(self, batch: WindowBatch) -> Sums:
        return {"loss": self.problem.weight(batch)} | super().weights(batch)

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        return self.problem.loss(logits, batch)

    @cached_property
    def _measure(self) -> Any:
        return jax.jit(lambda logits, batch: (self.problem.loss(logits, batch), self.problem.weight(batch)))

    def validate(self, params: Params, measure: Measure) -> Record:
        return self.validated(params, self.windows_in(measure.device_rows))

    def validated(self, params: Params, batch_size: int) -> Record:
        """One pass gives the predictions and the loss."""
        problem, sums = self.problem, [np.zeros(2)]

        def watch(logits: np.ndarray, batch: WindowBatch) -> None:
            if not problem.whole_batch:
                sums.append(self._measure(logits, batch))

        examples, readings = cluster.own_share(self.valid_examples), cluster.own_share(self.valid_readings)
        own = problem.decisions(self.network(params), examples, readings, batch_size, watch)
        predictions = [prediction for share in cluster.gather(own) for prediction in share]
        if problem.whole_batch:
            loss = problem.whole_loss(self.valid_examples, predictions)
        else:
            loss = float(np.divide(*np.sum(cluster.gather(np.sum(sums, axis=0)), axis=0)))
        return {"loss": loss} | self.reported(problem.score(self.valid_examples, predictions))

    def reported(self, scores: Mapping[str, Any]) -> Record:
        return {name: scores[name] or 0.0 for name in self.problem.metrics}

    def begin(self, params: Params, device_rows: int) -> tuple[Params, Baseline]:
        metrics, metric = self.validated(params, self.windows_in(device_rows)), self.problem.metrics[0]
        if not isinstance(self.problem, MatchProblem) or metric not in metrics:
            return params, Baseline(params, metrics)
        # A few ranks would pick a step by chance, so a later one stands unless it is clearly worse.
        slack = deviation(metrics[metric], len(self.valid_examples))
        return params, Baseline(params, metrics, {metric: metrics[metric]}, slack)

    def conclude(self, validations: Mapping[int, Record], best_step: int) -> None:
        say_verdict(self.problem, self.examples, self.valid_examples, validations, best_step)


def _following(tokens: Tokens) -> Array:
    """The next token in the same segment, or -1."""
    return jnp.where(jnp.roll(tokens.positions, -1, axis=1) > 0, jnp.roll(tokens.ids, -1, axis=1), -1)
