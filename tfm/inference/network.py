"""A backbone with a head on it, and examples that are ready to go through the two."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tfm.data.datasets.windows import WindowBatch, WindowRows
from tfm.data.readers.examples import Example
from tfm.inference.batching import ByRows, run_rows
from tfm.inference.problems.problem import Logits, Prediction, Problem, Reading
from tfm.layers.auxiliary import LOSSES, auxiliary_sums
from tfm.layers.dropout import Seeds
from tfm.models.heads import HEAD, Backbone, Head
from tfm.runtime.devices import Params
from tfm.tokens import Tokens
from tfm.training.evaluation import Sums


class Network(NamedTuple):
    backbone: Backbone
    head: Head
    frozen: bool = False

    def __call__(self, params: Params, batch: WindowBatch, seeds: Seeds | None = None) -> Logits:
        return self.at(params, batch.tokens, batch.type_ids, seeds, batch.indices)

    def at(self, params: Params, tokens: Tokens, type_ids: Any, seeds: Seeds | None, indices: Any) -> Logits:
        x = self.backbone.apply(params, tokens, type_ids, seeds, indices, method="features")
        return self._head(params, x, seeds)

    def in_training(self, params: Params, batch: WindowBatch, seeds: Seeds, lm_weight: float) -> tuple[Logits, Sums]:
        """The logits, and the sums of a language model's loss and of those that the blocks sow."""
        backbone, sums = self.backbone.bind(params, mutable=LOSSES), {}
        if lm_weight:
            x, loss = backbone.features_and_loss(batch.tokens, _following(batch.tokens), seeds, batch.indices)
            sums["lm_loss"] = lm_weight * loss
        else:
            x = backbone.features(batch.tokens, batch.type_ids, None if self.frozen else seeds, batch.indices)
        if self.frozen:
            x = jax.lax.stop_gradient(x)
        else:
            sums |= auxiliary_sums(backbone, batch.tokens)
        return self._head(params, x, seeds), sums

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
