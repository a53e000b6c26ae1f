"""Ways to spread a step over devices. Each runs the same per-device function, which sums over the axis `ROWS`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from tfm.data.datasets.batches import Batch
from tfm.runtime.devices import Params, over_rows
from tfm.runtime.target import ROWS, Target
from tfm.training.config import TrainingConfig

State = dict[str, Any]  # step, params, optimizer, and average if the weights are averaged
# (params, one device's rows) -> what the update needs, the same on every device
Gradients = Callable[[Params, Batch], Any]
# (state, what that gave, rate) -> (new state, metrics)
Apply = Callable[[State, Any, jax.Array], tuple[State, Any]]


class DataParallel:
    """Rows are sharded, and every device has the whole state."""

    name = "data"
    min_sharded_size = math.inf  # numbers in an array of the state

    def __init__(self, gradients: Gradients, apply: Apply, shapes: State, target: Target) -> None:
        self.target = target
        self.mesh = target.mesh
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.by_row = NamedSharding(self.mesh, PartitionSpec(ROWS))
        self.shardings = jax.tree.map(self._sharding, shapes)
        self.step = self._compile(gradients, apply)
        self._whole = jax.jit(lambda x: x, out_shardings=self.replicated)

    def run(self, compiled: Any, state: State, batch: Batch, rate: float) -> tuple[State, Any]:
        """`compiled` is `step`, compiled. `batch` is this process's rows."""
        batch = jax.tree.map(lambda x: jax.make_array_from_process_local_data(self.by_row, x), batch)
        return compiled(state, batch, np.float32(rate))

    def bytes_held(self, shapes: State) -> int:
        """By each device."""
        held = jax.tree.map(lambda x, by: x.dtype.itemsize * math.prod(by.shard_shape(x.shape)), shapes, self.shardings)
        return sum(jax.tree.leaves(held))

    def make(self, new_state: Callable[[Any], State], params: Params | None) -> State:
        return jax.jit(new_state, out_shardings=self.shardings)(jax.device_get(params))

    def place(self, state: State) -> State:
        def put(x: np.ndarray, sharding: NamedSharding) -> jax.Array:
            return jax.make_array_from_callback(x.shape, sharding, lambda index: x[index])

        return jax.tree.map(put, state, self.shardings)

    def to_host(self, tree: Any) -> Any:
        """A copy on every process, gathered one array at a time."""
        return jax.tree.map(
            lambda x: np.array(x if x.is_fully_addressable or x.is_fully_replicated else self._whole(x)), tree
        )

    def _sharding(self, shape: jax.ShapeDtypeStruct) -> NamedSharding:
        """Along the longest side that divides by the devices, if any does."""
        sizes = [size if size % self.mesh.size == 0 else 0 for size in shape.shape]
        if shape.size < self.min_sharded_size or not any(sizes):
            return self.replicated
        return NamedSharding(self.mesh, PartitionSpec(*[None] * int(np.argmax(sizes)), ROWS))

    def _compile(self, gradients: Gradients, apply: Apply) -> Any:
        # Under shard_map a fused kernel sees one device's rows, and gradients cross devices once a step.
        spread = over_rows(gradients, self.mesh, summed=True)
        return self.target.jit(
            lambda state, batch, rate: apply(state, spread(state["params"], batch), rate),
            in_shardings=(self.shardings, self.by_row, self.replicated),
            out_shardings=(self.shardings, self.replicated),
            donate_argnums=0,
        )


class SharedUpdate(DataParallel):
    """The cores of one CPU would all make the same update. Here each keeps and updates a slice of a large array."""

    min_sharded_size = 10_000  # a smaller one is updated sooner than its slices are exchanged


class FullySharded(DataParallel):
    """Each device keeps a slice of each array of the state. A step gathers the parameters for as long as it runs."""

    name = "fsdp"
    min_sharded_size = 0


class Pmapped(DataParallel):
    """Every array leads with an axis of this process's devices, as `jax.pmap` has it."""

    name = "pmap"

    def __init__(self, gradients: Gradients, apply: Apply, shapes: State, target: Target) -> None:
        super().__init__(gradients, apply, shapes, target)
        self._pmapped = jax.pmap(
            lambda state, batch, rate: apply(state, gradients(state["params"], batch), rate), ROWS, donate_argnums=0
        )

    def run(self, compiled: Any, state: State, batch: Batch, rate: float) -> tuple[State, Any]:
        """`compiled` served only to plan the memory: `jax.pmap` cannot compile ahead for several processes."""
        batch = jax.tree.map(lambda x: x.reshape(jax.local_device_count(), -1, *x.shape[1:]), batch)
        return self._pmapped(state, batch, np.full(jax.local_device_count(), rate, np.float32))

    def make(self, new_state: Callable[[Any], State], params: Params | None) -> State:
        return self.place(jax.device_get(jax.jit(new_state)(params)))

    def place(self, state: State) -> State:
        return jax.pmap(lambda x: x)(
            jax.tree.map(lambda x: np.broadcast_to(x, (jax.local_device_count(), *x.shape)), state)
        )

    def to_host(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)


def parallelism(config: TrainingConfig, target: Target) -> type[DataParallel]:
    if config.fsdp or config.pmap:
        return FullySharded if config.fsdp else Pmapped
    one_cpu = target.platform == "cpu" and jax.process_count() == 1
    # Muon multiplies whole matrices, and a sparse update reads rows from anywhere in a table.
    return SharedUpdate if one_cpu and config.optimizer == "adamw" else DataParallel
