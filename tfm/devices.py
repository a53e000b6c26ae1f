"""Inference on all of this host's devices: each has the parameters, and takes a share of the rows."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

ROWS = "rows"


def local_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), (ROWS,))


def replicated(params: Any) -> Any:
    return jax.device_put(params, NamedSharding(local_mesh(), PartitionSpec()))


def over_rows(function: Callable[..., Any], fixed: tuple[Hashable, ...], params: Any, rows: Any) -> Any:
    """`function(*fixed, params, rows)`, compiled, on the host. Each array of `rows` and of the result leads with rows.

    Rows of zeros, which are padding in every batch, make up a multiple of the devices.
    """
    count = len(jax.tree.leaves(rows)[0])
    if spare := -count % jax.local_device_count():
        rows = jax.tree.map(lambda x: np.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)), rows)
    return jax.tree.map(lambda x: np.asarray(x)[:count], compiled(function, fixed, params, rows))


@partial(jax.jit, static_argnums=(0, 1))
def compiled(function: Callable[..., Any], fixed: tuple[Hashable, ...], params: Any, rows: Any) -> Any:
    """Under `shard_map` no device waits for another, even in a search that ends at a different step on each."""
    specs = PartitionSpec(), PartitionSpec(ROWS)
    spread = jax.shard_map(
        partial(function, *fixed), mesh=local_mesh(), in_specs=specs, out_specs=specs[1], check_vma=False
    )
    return spread(params, rows)
