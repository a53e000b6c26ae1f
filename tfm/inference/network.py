"""A backbone with a head on it, and examples that are ready to go through the two."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tfm.data.datasets.windows import WindowBatch, WindowRows
from tfm.data.readers.examples import Example
from tfm.inference.batching import ByRows, run_rows
from tfm.layers.auxiliary import LOSSES, auxiliary_sums
from tfm.layers.dropout import Seeds
from tfm.layers.pooling import gather, segment_means
from tfm.models.heads import HEAD, Backbone, Head, Projection, make_head
from tfm.runtime.devices import Params
from tfm.tasks.finetune.problem import Logits, Prediction, Problem, Reading
from tfm.tokens import Tokens
from tfm.training.evaluation import Sums


class Network(NamedTuple):
    backbone: Backbone
    head: Head | Projection
    frozen: bool = False
    pools: bool = False  # the head reads the mean of a segment's states, in place of the state at an index

    def __call__(self, params: Params, batch: WindowBatch) -> Logits:
        return self.at(params, batch.tokens, batch.type_ids, None, batch.indices)

    def at(self, params: Params, tokens: Tokens, type_ids: Any, seeds: Seeds | None, indices: Any) -> Logits:
        x = self._features(self.backbone.bind(params), tokens, type_ids, seeds, indices)
        return self._head(params, x, seeds)

    def in_training(self, params: Params, batch: WindowBatch, seeds: Seeds, lm_weight: float) -> tuple[Logits, Sums]:
        """The logits, and the sums of a language model's loss and of those that the blocks sow."""
        backbone, sums = self.backbone.bind(params, mutable=LOSSES), {}
        if lm_weight:
            x, loss = backbone.features_and_loss(batch.tokens, _following(batch.tokens), seeds, batch.indices)
            sums["lm_loss"] = lm_weight * loss
        else:
            x = self._features(backbone, batch.tokens, batch.type_ids, None if self.frozen else seeds, batch.indices)
        if self.frozen:
            x = jax.lax.stop_gradient(x)
        else:
            sums |= auxiliary_sums(backbone, batch.tokens)
        return self._head(params, x, seeds), sums

    def _features(self, backbone: Backbone, tokens: Tokens, type_ids: Any, seeds: Seeds | None, indices: Any) -> Array:
        if not self.pools:
            return backbone.features(tokens, type_ids, seeds, indices)
        segments = jnp.asarray(tokens.segment_ids)
        everywhere = jnp.broadcast_to(jnp.arange(segments.shape[1]), segments.shape)
        states = backbone.features(tokens, type_ids, seeds, everywhere)
        return segment_means(states, segments, gather(segments, indices))

    def _head(self, params: Params, x: Array, seeds: Seeds | None) -> Logits:
        return jnp.asarray(self.head.apply({"params": params["params"].get(HEAD, {})}, x, seeds))

    def init(self, key: Array) -> Params:
        body, head = jax.random.split(key)
        return with_head(self.backbone.init_body(body), self.init_head(head))

    def init_head(self, key: Array) -> Params:
        return self.head.init(key, jnp.zeros((1, 1, *self.backbone.feature_shape))).get("params", {})


_logits = ByRows(Network.__call__, fixed=1)


def _following(tokens: Tokens) -> Array:
    """The next token in the same segment, or -1."""
    return jnp.where(jnp.roll(tokens.positions, -1, axis=1) > 0, jnp.roll(tokens.ids, -1, axis=1), -1)


def make_network(backbone: Backbone, problem: Problem, frozen: bool = False) -> Network:
    if problem.head == "vector":
        projection = Projection(tuple(map(tuple, problem.metadata["layers"])))
        return Network(backbone, projection, frozen, pools=problem.metadata["pooling"] == "mean")
    pools = problem.head == "text" and getattr(backbone.config, "summary", None) == "mean"
    return Network(backbone, make_head(backbone, problem.head, problem.outputs), frozen, pools)


def with_head(body: Params, head: Params) -> Params:
    """A head that only pools has no parameters."""
    return {"params": body["params"] | ({HEAD: head} if head else {})}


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
