"""Means over all rows of a data set, on this process's devices."""

from collections import defaultdict
from collections.abc import Callable

import jax
from jaxtyping import Array, Float

from tfm.data.datasets.batches import Batch, Rows, evaluation_batches
from tfm.runtime.devices import Params, over_rows, replicated
from tfm.runtime.target import ROWS, Target

Sums = dict[str, Float[Array, ""]]


class Evaluator:
    """`sums` measures a batch, and `weights` says what each of its sums is to be divided by."""

    def __init__(self, sums: Callable[[Params, Batch], Sums], weights: Callable[[Batch], Sums]) -> None:
        def measure(params: Params, batch: Batch) -> tuple[Sums, Sums]:
            return jax.lax.psum((sums(params, batch), weights(batch)), ROWS)

        here = Target.here()
        self._measure = here.jit(over_rows(measure, here.mesh, summed=True))

    def means(self, params: Params, rows: Rows, size: int) -> dict[str, float]:
        """In batches of `size` rows. A sum of no weight is left out."""
        sums: dict[str, float] = defaultdict(float)
        weights: dict[str, float] = defaultdict(float)
        params = replicated(params)
        for batch in evaluation_batches(rows, min(size, len(rows)), jax.local_device_count()):
            for total, part in zip((sums, weights), self._measure(params, batch), strict=True):
                for name, value in part.items():
                    total[name] += float(value)
        return {name: sums[name] / weights[name] for name in sums if weights[name]}
