"""Functions over several devices, each of which takes a share of the rows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tfm.runtime.target import ROWS, Target

Params = Any  # a pytree of arrays


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Pieces:
    """Some of an array, by where each piece starts."""

    arrays: dict[tuple[int, ...], np.ndarray]


def parameter_path(keys: tuple[Any, ...]) -> str:
    """Such as `encoder/layer_0/feed_forward/expand/kernel`, without the name of Flax's collection."""
    return jax.tree_util.keystr(keys, simple=True, separator="/").removeprefix("params/")


def replicated(params: Params, target: Target | None = None) -> Params:
    """On each device of the target, or else of this process."""
    return jax.device_put(params, NamedSharding((target or Target.here()).mesh, PartitionSpec()))


def over_rows(function: Callable[[Any, Any], Any], mesh: Mesh, summed: bool = False) -> Callable[..., Any]:
    """`function(params, rows)` on each device's rows. Its result leads with rows, or if `summed` is the same on all."""
    whole, by_row = PartitionSpec(), PartitionSpec(ROWS)
    specs: dict[str, Any] = {"in_specs": (whole, by_row), "out_specs": whole if summed else by_row}
    return jax.shard_map(function, mesh=mesh, check_vma=False, **specs)


def of_all_devices(x: jax.Array) -> jax.Array:
    """Inside a function that runs on each device's rows: the rows of the whole batch."""
    axes = jax.sharding.get_abstract_mesh().manual_axes
    return jax.lax.all_gather(x, axes, tiled=True) if axes else x
