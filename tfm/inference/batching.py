"""Runs a compiled function on all of this host's devices: over rows, or over windows that it packs into rows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from tfm.data.datasets.batches import evaluation_batches
from tfm.data.datasets.windows import SHORTEST_ROW, Window, WindowBatch, WindowRows, power_of_two
from tfm.inference.network import require_batch_size, require_no_nan
from tfm.runtime.devices import Params, over_rows, replicated
from tfm.runtime.target import Target
from tfm.runtime.traces import kept

Start = Callable[[Params, WindowBatch], Callable[[], np.ndarray]]  # as `ByRows.start`
LONG_ROW = 512  # a batch of longer rows has fewer, since attention takes memory by the square of a row


class ByRows:
    """Compiles `function(*fixed, params, rows)` for the devices that `params` are `replicated` on.

    The `fixed` first arguments are hashable. Each array of `rows` and of the result leads with rows. Under `shard_map`
    no device waits for another, even in a search that ends at a different step on each.
    """

    def __init__(self, function: Callable[..., Any], fixed: int, closed_over: Any = None) -> None:
        """`closed_over` is all that a method's result depends on, beside its arguments."""
        self._function, self._fixed = function, fixed
        self._identity = function.__module__, function.__qualname__, closed_over

    @cached_property
    def compiled(self) -> Any:
        """Made at the first call, so that importing a module touches no device."""
        function, fixed = self._function, self._fixed

        def spread(mesh: Mesh, *arguments: Any) -> Any:
            on_devices = over_rows(partial(function, *arguments[:fixed]), mesh)
            return kept(on_devices, (self._identity, mesh, arguments[:fixed]))(*arguments[fixed:])

        return Target.here().jit(spread, static_argnums=range(1 + fixed))

    def __call__(self, *arguments: Any) -> Any:
        return self.start(*arguments)()

    def start(self, *arguments: Any) -> Callable[[], Any]:
        """Returns at once, with a function that waits for the result and brings it to the host.

        Rows of zeros, which are padding in any batch, make a multiple of the devices.
        """
        *fixed, params, rows = arguments
        mesh, count = jax.tree.leaves(params)[0].sharding.mesh, len(jax.tree.leaves(rows)[0])
        if spare := -count % mesh.size:
            rows = jax.tree.map(lambda x: np.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)), rows)
        return partial(jax.tree.map, lambda x: np.asarray(x)[:count], self.compiled(mesh, *fixed, params, rows))


def run_windows(function: Start, params: Params, windows: Sequence[Window], batch_size: int) -> list[np.ndarray]:
    """As `run_rows`. Attention costs the square of a row, so short windows are not packed in the long ones' rows."""
    require_batch_size(batch_size)
    groups = defaultdict(list)
    found: dict[int, np.ndarray] = {}
    for number, window in enumerate(windows):
        groups[power_of_two(max(SHORTEST_ROW, len(window.ids)))].append(number)
    for numbers in groups.values():
        rows = WindowRows([windows[number] for number in numbers])
        found.update(zip(numbers, run_rows(function, params, rows, batch_size), strict=True))
    return [require_no_nan(found[number]) for number in range(len(windows))]


def run_rows(
    function: Start,
    params: Params,
    rows: WindowRows,
    batch_size: int,
    watch: Callable[[np.ndarray, WindowBatch], object] = lambda *_: None,
) -> list[np.ndarray]:
    """`function` gives an output at each place. `batch_size` counts the windows on a device, roughly."""
    require_batch_size(batch_size)
    target = Target.here()
    # The other devices would only be given a copy of the weights, and padding. All short lines share one program.
    if len(rows) == 1 and rows.row_tokens > SHORTEST_ROW:
        target = target.first
    share = min(1, batch_size * target.count / len(rows.windows))
    fitting = target.count * max(1, batch_size * LONG_ROW**2 // rows.row_tokens**2)
    batches = evaluation_batches(rows, min(power_of_two(len(rows) * share), fitting), 1)
    params = replicated(params, target)
    # With `valid` for targets, one program serves any labels.
    started = ((batch, function(params, batch._replace(targets=batch.valid))) for batch in batches)
    outputs: list[np.ndarray] = []
    for (batch, result), _ in pairwise(chain[Any](started, [None])):  # the next is under way before this is read
        output = result()
        watch(output, batch)
        outputs.extend(output)
    return rows.unpack(outputs)
