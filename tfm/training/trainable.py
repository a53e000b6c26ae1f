"""Which parameters a run trains. The others have no gradient, optimizer state or weight decay."""

import re
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tfm.errors import UserError
from tfm.runtime.console import listed
from tfm.runtime.devices import Params, parameter_path
from tfm.training.task import Task


def is_chosen(path: str, pattern: str | None) -> bool:
    return pattern is None or bool(re.search(pattern, path))


class Trainable:
    """For each parameter, in the order of the leaves: whether it is trained, or the indices of its rows that are."""

    def __init__(self, task: Task, shapes: Params, pattern: str | None) -> None:
        leaves = [(parameter_path(keys), x) for keys, x in jax.tree.leaves_with_path(shapes)]
        self._trains = [
            is_chosen(path, pattern) and jnp.issubdtype(x.dtype, jnp.inexact) and task.trains(tuple(path.split("/")))
            for path, x in leaves
        ]
        chosen = [x for (_, x), trains in zip(leaves, self._trains, strict=True) if trains is not False]
        self.count = sum(x.size for x in chosen)
        if not chosen:
            found = (
                f"--trainable {pattern} is in the path of no parameter that can learn" if pattern else "none is a float"
            )
            paths = [path for path, _ in leaves]
            raise UserError(
                f"there is nothing to train: {found}; the paths are such as {listed(paths[:: len(paths) // 5 + 1], 6)}"
            )

    def of(self, params: Params) -> Params:
        """None stands for each frozen parameter."""
        parts = [x if trains is True else None if trains is False else x[trains] for trains, x in self._with(params)]
        return jax.tree.unflatten(jax.tree.structure(params), parts)

    def updated(self, params: Params, updates: Params) -> Params:
        """`updates` are of the form that `of` gives."""
        remaining, new = iter(jax.tree.leaves(updates)), []
        for trains, x in self._with(params):
            if isinstance(trains, np.ndarray):
                x = x.at[trains].add(next(remaining), indices_are_sorted=True, unique_indices=True)
            elif trains:
                x = x + next(remaining)
            new.append(x)
        return jax.tree.unflatten(jax.tree.structure(params), new)

    def unless_frozen(self, new: Params, old: Params) -> Params:
        pairs = zip(self._with(old), jax.tree.leaves(new), strict=True)
        return jax.tree.unflatten(jax.tree.structure(old), [x if trains is False else y for (trains, x), y in pairs])

    def _with(self, params: Params) -> Iterable[tuple[Any, Any]]:
        return zip(self._trains, jax.tree.leaves(params), strict=True)
