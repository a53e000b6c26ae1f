"""From a user's loss, parameters and examples to a job."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tfm.data.datasets.batches import evaluation_batches
from tfm.data.datasets.own_examples import DIGEST_SAMPLE, OwnRows
from tfm.data.hashing import short_digest
from tfm.errors import UserError
from tfm.runs.jobs import Job
from tfm.runs.resolver import Resolver
from tfm.runs.resuming import FIRST_PARAMETERS
from tfm.runs.spec import Inputs, RunSpec
from tfm.runtime.console import listed
from tfm.runtime.devices import Params, parameter_path
from tfm.tasks.fit.presets import PRESETS
from tfm.tasks.fit.task import Loss, OwnLossTask
from tfm.training.digests import digest_params, is_key

NOT_FOR_A_LOSS = ("batch_tokens", "dtype", "remat", "attention")


class OwnSources(NamedTuple):
    """What `tfm.fit` is given."""

    loss: Loss
    params: Params
    examples: Any
    valid: Any

    def flags(self) -> dict[str, Any]:
        """None of them has a path."""
        return {}


def prepare(resolver: Resolver) -> Job[OwnLossTask]:
    (loss, params, examples, valid), given = resolver.data, resolver.given
    if unsuited := [name for name in NOT_FOR_A_LOSS if name in given]:
        raise UserError(f"{unsuited[0]} does not apply to tfm.fit, which takes batch_size and leaves the model to you")
    if valid is None and (needs_valid := [name for name in ("patience", "best_metric") if given.get(name)]):
        raise UserError(f"{needs_valid[0]} needs examples to validate on; give valid")

    rows = OwnRows(examples, "examples", seeded=True)
    valid_rows = None if valid is None else OwnRows(valid, "valid", seeded=False)
    task = OwnLossTask(loss, as_arrays(params), rows, valid_rows)
    _, loss_digest = task.trial(rows)
    names = task.trial(valid_rows)[0] if valid_rows else []
    lowest = [f"-{name}" for name in names if not name.endswith("loss")]
    recipe = resolver.recipe(PRESETS, list(dict.fromkeys(["loss", *names, *lowest])))
    recipe = replace(recipe, training=replace(recipe.training, batch_tokens=recipe.options.batch_size))

    wholes = _digest_whole(examples, rows), valid_rows and _digest_whole(valid, valid_rows)
    whole = short_digest(repr(wholes)) if any(wholes) else None
    inputs = Inputs(rows.digest(), valid_rows.digest() if valid_rows else "", examples=whole)
    spec = resolver.spec(recipe, inputs, digests={"loss": loss_digest, FIRST_PARAMETERS: digest_params(task.params)})
    return Job(spec, task, task.params, save_files=lambda folder: None, remarks=_remarks(spec, task.params))


def _remarks(spec: RunSpec, params: Params) -> list[str]:
    remarks, best = [], spec.training.best_name
    if not spec.training.lower_is_better:
        remarks.append(f"the highest {best} counts as the best; best_metric='-{best}' takes the lowest")
    leaves = jax.tree.leaves_with_path(params)
    if integers := [parameter_path(keys) for keys, x in leaves if not jnp.issubdtype(x.dtype, jnp.inexact)]:
        remarks.append(f"only floats are trained, which leaves out {listed(integers, 6)}")
    return remarks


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
