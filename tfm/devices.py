"""Meshes with one axis, of rows; and inference on all of this host's devices, each taking a share of the rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

ROWS = "rows"


def local_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), (ROWS,))


def global_mesh() -> Mesh:
    """Each process's devices are consecutive, so that it holds one slice of a batch."""
    return Mesh(np.array(sorted(jax.devices(), key=lambda device: device.process_index)), (ROWS,))


def replicated(params: Any) -> Any:
    return jax.device_put(params, NamedSharding(local_mesh(), PartitionSpec()))


class ByRows:
    """Compiles `function(*fixed, params, rows)` for all local devices. The `fixed` first arguments are hashable.

    Each array of `rows` and of the result leads with rows. Under `shard_map` no device waits for another, even in a
    search that ends at a different step on each.
    """

    def __init__(self, function: Callable[..., Any], fixed: int) -> None:
        def spread(*arguments: Any) -> Any:
            specs, local = (PartitionSpec(), PartitionSpec(ROWS)), partial(function, *arguments[:fixed])
            mapped = jax.shard_map(local, mesh=local_mesh(), in_specs=specs, out_specs=specs[1], check_vma=False)
            return mapped(*arguments[fixed:])

        self.compiled = jax.jit(spread, static_argnums=range(fixed))

    def __call__(self, *arguments: Any) -> Any:
        """The result is on the host. Rows of zeros, which are padding in any batch, make a multiple of the devices."""
        *others, rows = arguments
        count = len(jax.tree.leaves(rows)[0])
        if spare := -count % jax.local_device_count():
            rows = jax.tree.map(lambda x: np.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)), rows)
        return jax.tree.map(lambda x: np.asarray(x)[:count], self.compiled(*others, rows))
