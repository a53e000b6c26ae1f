"""Runs a compiled function over packed windows, and hands each window its outputs."""

from collections.abc import Callable

import numpy as np

from tfm.data.batches import evaluation_batches
from tfm.data.windows import WindowBatch, WindowRows, power_of_two
from tfm.devices import replicated
from tfm.errors import UserError
from tfm.training.task import Params


def run_rows(
    function: Callable[[Params, WindowBatch], np.ndarray],
    params: Params,
    rows: WindowRows,
    batch_size: int,
    watch: Callable[[np.ndarray, WindowBatch], object] = lambda *_: None,
) -> list[np.ndarray]:
    """`function(params, batch)` gives an output at each place. `batch_size` counts windows, roughly."""
    require_batch_size(batch_size)
    size, params = power_of_two(len(rows) * min(1, batch_size / len(rows.windows))), replicated(params)
    outputs: list[np.ndarray] = []
    for batch in evaluation_batches(rows, size, 1):
        output = function(params, batch._replace(targets=batch.real))  # one program for any labels
        watch(output, batch)
        outputs.extend(output)
    return rows.unpack(outputs)


def require_batch_size(size: int) -> None:
    if size < 1:
        raise UserError(f"--batch-size must be at least 1, not {size}")
