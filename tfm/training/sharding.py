"""Ways to spread a step over devices. Each runs the same per-device function, which sums with `total`."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tfm.data.datasets.batches import Batch
from tfm.runtime.devices import Params, Pieces, over_rows
from tfm.runtime.target import ROWS, Target
from tfm.runtime.traces import kept

State = dict[str, Any]  # step, params, optimizer, and average if the weights are averaged
# (params, one device's rows) -> what the update needs, the same on every device
Gradients = Callable[[Params, Batch], Any]
# (state, what that gave, rate) -> (new state, metrics)
Apply = Callable[[State, Any, jax.Array], tuple[State, Any]]


class DataParallel:
    """Rows are sharded, and every device has the whole state."""

    name = "data"
    min_sharded_size = math.inf  # numbers in an array of the state

    def __init__(self, gradients: Gradients, apply: Apply, shapes: State, target: Target, identity: Any) -> None:
        """With an `identity`, the step's trace can be kept."""
        self.target, self.shapes = target, shapes
        self.mesh = self.make_mesh()
        self.axes = self.mesh.axis_names
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.by_row = NamedSharding(self.mesh, PartitionSpec(self.axes))
        self.shardings = jax.tree.map(lambda x: self.sharding_of(x.shape), shapes)
        # Under shard_map a fused kernel sees one device's rows, and devices exchange only what we tell them to.
        spread = self.spread(gradients)

        def step(state: State, batch: Batch, rate: jax.Array) -> tuple[State, Any]:
            return apply(state, spread(state["params"], batch), rate)

        self.step = target.jit(
            kept(step, identity and (identity, self.mesh)),
            in_shardings=(self.shardings, self.by_row, self.replicated),
            out_shardings=(self.shardings, self.replicated),
            donate_argnums=0,
        )
        self._whole = jax.jit(lambda x: x, out_shardings=self.replicated)

    def total(self, tree: Any) -> Any:
        """In the per-device function, the sum over all devices."""
        return jax.lax.psum(tree, self.axes)

    def run(self, compiled: Any, state: State, batch: Batch, rate: float) -> tuple[State, Any]:
        """`compiled` is `step`, compiled. `batch` is this process's rows."""
        batch = jax.tree.map(lambda x: jax.make_array_from_process_local_data(self.by_row, x), batch)
        return compiled(state, batch, np.float32(rate))

    def bytes_held(self, shapes: State) -> int:
        """By each device."""
        held = jax.tree.map(lambda x, by: x.dtype.itemsize * math.prod(by.shard_shape(x.shape)), shapes, self.shardings)
        return sum(jax.tree.leaves(held))

    def maker(self, new_state: Callable[[Any], State], params: Params | None) -> Callable[[], State]:
        """Compiles `new_state(params)`. The state takes no memory on the devices until the result is called."""
        params = jax.device_get(params)
        return partial(jax.jit(new_state, out_shardings=self.shardings).lower(params).compile(), params)

    def region(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        """What this process's devices hold of an array of the state."""
        indices = self.sharding_of(shape).addressable_devices_indices_map(shape).values()
        sides = zip(shape, zip(*map(tuple, indices), strict=True), strict=True)  # type: ignore[arg-type]
        return tuple(slice(min(s.start or 0 for s in side), max(s.stop or size for s in side)) for size, side in sides)

    def place(self, state: State) -> State:
        """From the `region` of each array, on the host."""

        def put(x: np.ndarray, sharding: NamedSharding, whole: jax.ShapeDtypeStruct) -> jax.Array:
            return jax.make_array_from_process_local_data(sharding, x, whole.shape)

        return jax.tree.map(put, state, self.shardings, self.shapes)

    def own_pieces(self, state: State) -> State:
        """For each array, the pieces that this process is to save. Those that hold the same piece take turns."""
        turns = itertools.count()

        def pieces(x: jax.Array, whole: jax.ShapeDtypeStruct) -> Pieces:
            holders, turn = defaultdict(list), next(turns)
            for device, index in self.sharding_of(whole.shape).devices_indices_map(whole.shape).items():
                holders[tuple(side.start or 0 for side in index)].append(device)
            writers = {devices[turn % len(devices)]: start for start, devices in holders.items()}
            own = [shard for shard in x.addressable_shards if shard.device in writers]
            shape = self.sharding_of(whole.shape).shard_shape(whole.shape)
            return Pieces({writers[shard.device]: np.array(shard.data).reshape(shape) for shard in own})

        return jax.tree.map(pieces, state, self.shapes)

    def to_host(self, tree: Any, is_last: bool = False) -> Any:
        """On every process, gathered one array at a time. It is a copy, unless no step will write over these arrays."""

        def fetched(x: jax.Array) -> np.ndarray:
            whole = x if x.is_fully_addressable or x.is_fully_replicated else self._whole(x)
            return np.asarray(whole) if is_last else np.array(whole)

        return jax.tree.map(fetched, tree)

    def make_mesh(self) -> Mesh:
        return self.target.mesh

    def sharding_of(self, shape: tuple[int, ...]) -> NamedSharding:
        """Along the first side that divides by the devices, if any does. A later one is transposed to be gathered."""
        sides = [side for side, size in enumerate(shape) if size % self.mesh.shape[ROWS] == 0]
        if math.prod(shape) < self.min_sharded_size or not sides:
            return self.replicated
        return NamedSharding(self.mesh, PartitionSpec(*[None] * sides[0], ROWS))

    def spread(self, gradients: Gradients) -> Gradients:
        return over_rows(gradients, self.mesh, summed=True)


class SharedUpdate(DataParallel):
    """The cores of one CPU would all make the same update. Here each keeps and updates a slice of a large array."""

    min_sharded_size = 10_000  # a smaller one is updated sooner than its slices are exchanged


class Pmapped(DataParallel):
    """Every array leads with an axis of this process's devices, as `jax.pmap` has it."""

    name = "pmap"

    def __init__(self, gradients: Gradients, apply: Apply, shapes: State, target: Target, identity: Any) -> None:
        super().__init__(gradients, apply, shapes, target, identity)
        self._pmapped = jax.pmap(
            lambda state, batch, rate: apply(state, gradients(state["params"], batch), rate), ROWS, donate_argnums=0
        )

    def run(self, compiled: Any, state: State, batch: Batch, rate: float) -> tuple[State, Any]:
        """`compiled` served only to plan the memory: `jax.pmap` cannot compile ahead for several processes."""
        batch = jax.tree.map(lambda x: x.reshape(jax.local_device_count(), -1, *x.shape[1:]), batch)
        return self._pmapped(state, batch, np.full(jax.local_device_count(), rate, np.float32))

    def maker(self, new_state: Callable[[Any], State], params: Params | None) -> Callable[[], State]:
        compiled = jax.jit(new_state).lower(params).compile()
        return lambda: self.place(jax.device_get(compiled(params)))

    def place(self, state: State) -> State:
        return jax.pmap(lambda x: x)(
            jax.tree.map(lambda x: np.broadcast_to(x, (jax.local_device_count(), *x.shape)), state)
        )

    def to_host(self, tree: Any, is_last: bool = False) -> Any:
        return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)
