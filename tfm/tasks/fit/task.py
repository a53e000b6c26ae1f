"""A user's own loss, as the training loop sees it. `tfm.fit` is the door."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, Float, UInt32

from tfm.config import Config, option
from tfm.data.datasets.batches import evaluation_batches
from tfm.data.datasets.own_examples import DIGEST_SAMPLE, OwnBatch, OwnRows
from tfm.data.hashing import short_digest
from tfm.errors import UserError
from tfm.runs.jobs import Job
from tfm.runs.request import Preset, Request
from tfm.runs.resuming import FIRST_PARAMETERS
from tfm.runs.setup import Setup
from tfm.runtime.console import listed
from tfm.runtime.devices import Params, parameter_path
from tfm.training.config import TrainingConfig
from tfm.training.digests import digest_params, digest_program, is_key
from tfm.training.evaluation import Sums
from tfm.training.fsdp import gathered
from tfm.training.task import Measure, Task

PerRow = Float[Array, " batch"]
Loss = Callable[[Params, Any, UInt32[Any, " batch"] | None], Mapping[str, tuple[PerRow, PerRow]]]

TASK = "fit"
RECIPE = TrainingConfig(epochs=1, beta2=0.999, epsilon=1e-8, clip_norm=0, workers=0)
NOT_FOR_A_LOSS = ("batch_tokens", "dtype", "remat", "attention")
RESERVED = ("step", "learning_rate", "examples_per_second", "epoch", "seconds")  # by the lines of metrics
TRIAL_ROWS = 7


class LeftOut(int):
    """A default that can be told from the same number given, since a run that resumes keeps its own."""


BATCH_SIZE = LeftOut(32)


@dataclass(frozen=True, kw_only=True)
class FitConfig(Config):
    batch_size: int = option(int(BATCH_SIZE), "Examples in one update, over all devices.", least=1)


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


def prepare(loss: Loss, params: Params, examples: Any, valid: Any, request: Request) -> Job[OwnLossTask]:
    options = dict(request.options)
    for name in NOT_FOR_A_LOSS:
        if name in options:
            raise UserError(f"{name} does not apply to tfm.fit, which takes batch_size and leaves the model to you")
    if request.repeated:
        raise UserError("config does not apply to tfm.fit; pass its options as keywords")
    if valid is None and (needs_valid := [name for name in ("patience", "best_metric") if options.get(name)]):
        raise UserError(f"{needs_valid[0]} needs examples to validate on; give valid")
    rows = OwnRows(examples, "examples", seeded=True)
    valid_rows = None if valid is None else OwnRows(valid, "valid", seeded=False)
    task = OwnLossTask(loss, as_arrays(params), rows, valid_rows)
    _, loss_digest = task.trial(rows)
    names = task.trial(valid_rows)[0] if valid_rows else []

    lowest = [f"-{name}" for name in names if not name.endswith("loss")]
    recipes = {"tiny": Preset(Config(), RECIPE, FitConfig())}
    setup = Setup(TASK, request, recipes, tuple(dict.fromkeys(["loss", *names, *lowest])))
    if not setup.training.lower_is_better:
        best = setup.training.best_name
        setup.notes.append(f"the highest {best} counts as the best; best_metric='-{best}' takes the lowest")
    leaves = jax.tree.leaves_with_path(task.params)
    if integers := [parameter_path(keys) for keys, x in leaves if not jnp.issubdtype(x.dtype, jnp.inexact)]:
        setup.notes.append(f"only floats are trained, which leaves out {listed(integers, 6)}")
    setup.training = setup.training.updated({"batch_tokens": setup.options.batch_size})
    wholes = _digest_whole(examples, rows), valid_rows and _digest_whole(valid, valid_rows)
    whole = {"examples": short_digest(repr(wholes))} if any(wholes) else {}
    settings = setup.settings(None, rows.digest(), valid_rows.digest() if valid_rows else "", **whole)
    settings["digests"] = {"loss": loss_digest, FIRST_PARAMETERS: digest_params(task.params)}
    return Job(setup, task, settings, task.params, lambda folder: None)


def _digest_whole(examples: Any, rows: OwnRows) -> str | None:
    """Of examples that are in memory, and so many that the rows' own digest is of a sample."""
    if len(rows) <= DIGEST_SAMPLE or isinstance(examples, np.memmap):
        return None
    if isinstance(examples, np.ndarray | jax.Array) and examples.dtype != object:
        return digest_params(examples)
    if isinstance(examples, list | tuple):
        batches = evaluation_batches(rows, DIGEST_SAMPLE, 1)
        return short_digest("".join(digest_params(batch.examples) for batch in batches))
    return None


def as_arrays(params: Params) -> Params:
    """On the host, with the types that JAX gives them."""

    def as_array(keys: Any, x: Any) -> np.ndarray:
        if is_key(x) or not isinstance(x, np.ndarray | np.number | jax.Array | int | float):
            raise UserError(f"params holds a {type(x).__name__} at {parameter_path(keys)!r}; give arrays of numbers")
        return np.asarray(x, jax.dtypes.canonicalize_dtype(np.asarray(x).dtype))

    return jax.tree.map_with_path(as_array, params)
