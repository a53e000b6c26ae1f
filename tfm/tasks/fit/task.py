"""A user's own loss, as the training loop sees it. `tfm.fit` is the door."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, Float, UInt32

from tfm.data.datasets.batches import evaluation_batches
from tfm.data.datasets.own_examples import OwnBatch, OwnRows
from tfm.errors import UserError
from tfm.runtime.devices import Params
from tfm.training.digests import digest_program
from tfm.training.evaluation import Sums
from tfm.training.fsdp import gathered
from tfm.training.task import Measure, Task

PerRow = Float[Array, " batch"]
Loss = Callable[[Params, Any, UInt32[Any, " batch"] | None], Mapping[str, tuple[PerRow, PerRow]]]

RESERVED = ("step", "learning_rate", "examples_per_second", "epoch", "seconds")  # by the lines of metrics
TRIAL_ROWS = 7


@dataclass(frozen=True)
class OwnLossTask(Task):
    loss: Loss
    params: Params  # the first ones
    train: OwnRows
    valid: OwnRows | None

    unit = "examples"

    def reports(self, name: str) -> bool:
        return name != "loss"  # which is the name of their total

    def init(self, key: Array) -> Params:
        return self.params

    def weights(self, batch: OwnBatch) -> Sums:
        """They do not depend on the parameters, so the compiler drops all that is computed from these zeros."""
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), self.params)
        return {name: _total(weights, batch) for name, (_, weights) in self.by_row(zeros, batch).items()}

    def sums(self, params: Params, batch: OwnBatch, training: bool) -> Sums:
        return {name: _total(sums, batch) for name, (sums, _) in self.by_row(gathered(params), batch).items()}

    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        means = measure()
        total = sum(value for name, value in means.items() if name.endswith("loss"))
        return {"loss": total} | {name: value for name, value in means.items() if name != "loss"}

    def by_row(self, params: Params, batch: OwnBatch) -> Mapping[str, tuple[PerRow, PerRow]]:
        found = self.loss(params, batch.examples, batch.seeds)
        _check_form(found, len(batch.valid))
        return found

    def trial(self, rows: OwnRows) -> tuple[list[str], str]:
        """Traces the loss, to refuse one that breaks the rules. Gives the names of its sums, and its digest."""
        batch = next(evaluation_batches(rows, 1, TRIAL_ROWS))
        program, found = jax.make_jaxpr(self.by_row, return_shape=True)(self.params, batch)
        count = len(jax.tree.leaves(self.params))
        for name in found:
            are_weights = jax.tree.leaves({other: (False, other == name) for other in found})
            _, used = dce_jaxpr(program.jaxpr, are_weights)
            if any(used[:count]):
                raise UserError(f"the weights of {name} depend on the parameters; count them from the batch alone")
        return list(found), digest_program(self.by_row, self.params, batch)


def _total(by_row: PerRow, batch: OwnBatch) -> Array:
    return jnp.where(batch.valid, by_row, 0).sum(dtype=jnp.float32)


def _check_form(found: Any, rows: int) -> None:
    def is_right(pair: Any) -> bool:
        return isinstance(pair, tuple) and [getattr(x, "shape", None) for x in pair] == [(rows,), (rows,)]

    if not isinstance(found, dict) or not all(map(is_right, found.values())):
        shapes = jax.tree.map(lambda x: f"shape {getattr(x, 'shape', ())}", found)
        raise UserError(
            f"the loss gave {shapes!r:.200} for {rows} rows; it must give a dict such as {{'loss': (sums, weights)}}, "
            f"where sums and weights each have one number a row, in the shape (batch,), which is ({rows},) here"
        )
    for name in found:
        if not isinstance(name, str) or name in RESERVED or name.startswith("valid_"):
            raise UserError(f"the loss gave the name {name!r}, which the metrics cannot hold; rename it")
    if not any(name.endswith("loss") for name in found):
        raise UserError(f"the loss gave {', '.join(found) or 'nothing'}; only names that end in 'loss' are trained")
