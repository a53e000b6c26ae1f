"""Means over all rows of a data set, on this process's devices."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jaxtyping import Array, Float

from tfm.data.datasets.batches import Batch, Rows, evaluation_batches
from tfm.runtime.devices import Params, over_rows, replicated
from tfm.runtime.target import ROWS, Target
from tfm.runtime.traces import kept

Sums = dict[str, Float[Array, ""]]
Shared = Callable[[Callable[[Any], list[Any]], Sequence[Any]], list[Any]]  # as `cluster.shared`


class Evaluator:
    """`sums` measures a batch, and `weights` says what each of its sums is to be divided by."""

    def __init__(
        self,
        sums: Callable[[Params, Batch], Sums],
        weights: Callable[[Batch], Sums],
        identity: Any = None,
        target: Target | None = None,
    ) -> None:
        """With an `identity`, its trace can be kept."""

        def measure(params: Params, batch: Batch) -> tuple[Sums, Sums]:
            return jax.lax.psum((sums(params, batch), weights(batch)), ROWS)

        self._target = target = target or Target.here()
        on_devices = over_rows(measure, target.mesh, summed=True)
        self._measure = target.jit(kept(on_devices, identity and (identity, target.mesh)))

    def means(self, params: Params, rows: Rows, size: int, shared: Shared | None = None) -> dict[str, float]:
        """In batches of `size` rows, which processes may have `shared`. A sum of no weight is left out."""
        params, size = replicated(params, self._target), min(size, len(rows))

        def measure(starts: Sequence[int]) -> list[Any]:
            batches = evaluation_batches(rows, size, self._target.count, starts)
            return [jax.tree.map(float, self._measure(params, batch)) for batch in batches]

        starts = range(0, len(rows), size)
        parts = shared(measure, starts) if shared else measure(starts)
        sums = {name: sum(part[name] for part, _ in parts) for name in parts[0][0]}
        weights = {name: sum(part[name] for _, part in parts) for name in sums}
        return {name: sums[name] / weights[name] for name in sums if weights[name]}
