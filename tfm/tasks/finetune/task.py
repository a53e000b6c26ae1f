"""Any problem on any backbone, as the training loop sees it."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfm.data.datasets.windows import WindowBatch, WindowRows
from tfm.data.readers.examples import Example
from tfm.layers.config import TransformerConfig
from tfm.layers.dropout import Seeds
from tfm.models.flops import stack_flops
from tfm.models.heads import HEAD, TABLE, Backbone, Head
from tfm.runtime.devices import ByRows
from tfm.tasks.finetune.problem import Logits, Prediction, Problem, Reading
from tfm.tasks.windows import run_rows
from tfm.tokens import Tokens
from tfm.training.task import Measure, Params, Sums, Task


class Network(NamedTuple):
    backbone: Backbone
    head: Head
    frozen: bool = False

    def __call__(self, params: Params, batch: WindowBatch, seeds: Seeds | None = None) -> Logits:
        inputs = batch.tokens, batch.type_ids, None if self.frozen else seeds, batch.indices
        x = self.backbone.apply(params, *inputs, method="features")
        x = jax.lax.stop_gradient(x) if self.frozen else x
        return self._head(params, x, seeds)

    def with_language_loss(self, params: Params, batch: WindowBatch, seeds: Seeds) -> tuple[Logits, Array]:
        inputs = batch.tokens, _following(batch.tokens), seeds, batch.indices
        x, loss = self.backbone.apply(params, *inputs, method="features_and_loss")
        return self._head(params, x, seeds), loss

    def _head(self, params: Params, x: Array, seeds: Seeds | None) -> Logits:
        return jnp.asarray(self.head.apply({"params": params["params"][HEAD]}, x, seeds))

    def init(self, key: Array) -> Params:
        body, head = jax.random.split(key)
        params = self.backbone.init_body(body)
        return {"params": params["params"] | {HEAD: self.init_head(head)}}

    def init_head(self, key: Array) -> Params:
        return self.head.init(key, jnp.zeros((1, 1, *self.backbone.feature_shape)))["params"]


_logits = ByRows(Network.__call__, fixed=1)


def _following(tokens: Tokens) -> Array:
    """The next token in the same segment, or -1."""
    return jnp.where(jnp.roll(tokens.positions, -1, axis=1) > 0, jnp.roll(tokens.ids, -1, axis=1), -1)


def make_network(backbone: Backbone, problem: Problem, frozen: bool = False) -> Network:
    activation = backbone.summary_activation if problem.head == "text" else None
    head = Head(problem.outputs, activation, backbone.config.dropout, backbone.dtype, backbone.operations.affine)
    return Network(backbone, head, frozen)


class Encoded(NamedTuple):
    """Examples, ready to be run."""

    examples: list[Example]
    readings: list[Reading]
    rows: WindowRows | None

    @classmethod
    def of(cls, examples: list[Example], readings: list[Reading]) -> "Encoded":
        windows = [window for reading in readings for window in reading.windows]
        return cls(examples, readings, WindowRows(windows) if windows else None)

    def predict(
        self, problem: Problem, network: Network, params: Params, batch_size: int, *watch: Any
    ) -> list[Prediction]:
        logits = iter(
            run_rows(partial(_logits.start, network), params, self.rows, batch_size, *watch) if self.rows else ()
        )
        pairs = zip(self.examples, self.readings, strict=True)
        return [problem.decide(e, reading, [next(logits) for _ in reading.windows]) for e, reading in pairs]


@dataclass(frozen=True)
class FinetuningTask(Task):
    problem: Problem
    network: Network
    scorer: Network  # as `predict` runs it
    train: WindowRows
    encoded: Encoded  # the examples to validate on

    @property
    def valid(self) -> Any:  # type: ignore[override]
        return self.encoded.rows

    @property
    def losses(self) -> tuple[str, ...]:
        return ("loss", "lm_loss") if self.problem.options.lm_weight else ("loss",)

    def init(self, key: Array) -> Params:
        params = self.network.init(key)
        params["params"][HEAD]["output"]["bias"] += self.problem.first_bias(self.train.windows)
        return params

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
        if self.network.frozen or self.problem.options.lm_weight or np.ndim(self.problem.tokenizer.unknown_id):
            return None
        return np.array(sorted({0}.union(*(window.ids for window in self.train.windows))), np.int32)

    def trains(self, path: tuple[str, ...]) -> bool | np.ndarray:
        if self.network.frozen:
            return path[1] == HEAD
        return self._used_ids if path[1:] == TABLE and self._used_ids is not None else True

    def weights(self, batch: WindowBatch) -> Sums:
        return {"loss": self.problem.weight(batch), "lm_loss": jnp.sum(batch.tokens.positions > 0)}

    def sums(self, params: Params, batch: WindowBatch, training: bool) -> Sums:
        network, used, seeds = self.network, self._used_ids, jnp.asarray(batch.seeds)
        if training and (share := self.problem.options.lm_weight):
            logits, loss = network.with_language_loss(params, batch, seeds)
            return {"loss": self.problem.loss(logits, batch), "lm_loss": share * loss}
        if training and used is not None:
            config = network.backbone.config.updated({"vocab_size": len(used)})
            network = network._replace(backbone=network.backbone.clone(config=config))
            ids = jnp.asarray(np.searchsorted(used, np.arange(used[-1] + 1)))[batch.tokens.ids]
            batch = batch._replace(tokens=batch.tokens._replace(ids=ids))
        return {"loss": self.problem.loss(network(params, batch, seeds if training else None), batch)}

    @cached_property
    def _measure(self) -> Any:
        return jax.jit(lambda logits, batch: (self.problem.loss(logits, batch), self.problem.weight(batch)))

    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        """One pass gives the predictions and the loss."""
        parts = []
        size = self.problem.options.batch_size
        predictions = self.encoded.predict(
            self.problem, self.scorer, params, size, lambda *x: parts.append(self._measure(*x))
        )
        scores, (loss, weight) = self.problem.score(self.encoded.examples, predictions), np.sum(parts, axis=0)
        return {"loss": float(loss / weight)} | {name: scores[name] or 0.0 for name in self.problem.metrics}
