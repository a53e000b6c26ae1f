"""Inference on all of this host's devices, each taking a share of the rows."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tfm.runtime.target import ROWS, Target


def replicated(params: Any) -> Any:
    return jax.device_put(params, NamedSharding(Target.here().mesh, PartitionSpec()))


def over_rows(function: Callable[[Any, Any], Any], mesh: Mesh, summed: bool = False) -> Callable[..., Any]:
    """`function(params, rows)` on each device's rows. Its result leads with rows, or if `summed` is the same on all."""
    whole, by_row = PartitionSpec(), PartitionSpec(ROWS)
    specs: dict[str, Any] = {"in_specs": (whole, by_row), "out_specs": whole if summed else by_row}
    return jax.shard_map(function, mesh=mesh, check_vma=False, **specs)


class ByRows:
    """Compiles `function(*fixed, params, rows)` for all local devices. The `fixed` first arguments are hashable.

    Each array of `rows` and of the result leads with rows. Under `shard_map` no device waits for another, even in a
    search that ends at a different step on each.
    """

    def __init__(self, function: Callable[..., Any], fixed: int) -> None:
        self._function, self._fixed = function, fixed

    @cached_property
    def compiled(self) -> Any:
        """Made at the first call, so that importing a module touches no device."""
        function, fixed = self._function, self._fixed

        def spread(*arguments: Any) -> Any:
            return over_rows(partial(function, *arguments[:fixed]), Target.here().mesh)(*arguments[fixed:])

        return Target.here().jit(spread, static_argnums=range(fixed))

    def __call__(self, *arguments: Any) -> Any:
        return self.start(*arguments)()

    def start(self, *arguments: Any) -> Callable[[], Any]:
        """Returns at once, with a function that waits for the result and brings it to the host.

        Rows of zeros, which are padding in any batch, make a multiple of the devices.
        """
        *others, rows = arguments
        count = len(jax.tree.leaves(rows)[0])
        if spare := -count % jax.local_device_count():
            rows = jax.tree.map(lambda x: np.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)), rows)
        return partial(jax.tree.map, lambda x: np.asarray(x)[:count], self.compiled(*others, rows))
