"""Fully sharded data parallelism (Rajbhandari et al. 2020): a block's weights are whole only while it runs."""

import re
from typing import Any, Self

import jax
from flax import struct
from flax.core.meta import AxisMetadata
from jax.sharding import Mesh, PartitionSpec

from tfm.data.datasets.batches import Batch
from tfm.runtime.devices import Params
from tfm.runtime.target import HOSTS, ROWS
from tfm.training.sharding import DataParallel, Gradients


class Shard(struct.PyTreeNode, AxisMetadata):
    """One device's slice of a parameter. Flax unboxes a parameter when a layer asks for it, and so gathers it then.

    The gradient of a gather is a reduce-scatter.
    """

    value: Any
    axis: int = struct.field(pytree_node=False)

    def unbox(self) -> jax.Array:
        return jax.lax.all_gather(self.value, ROWS, axis=self.axis, tiled=True)

    def replace_boxed(self, val: Any) -> Self:
        return self.replace(value=val)

    def add_axis(self, index: int, params: Any) -> Self:
        return self.replace(axis=self.axis + (index <= self.axis))

    def remove_axis(self, index: int, params: Any) -> Self:
        return self.replace(axis=self.axis - (index < self.axis))


class FullySharded(DataParallel):
    """Each device of a host keeps a slice of each array of the state. Hosts are copies, since their links are slower.

    What is not a block's matrix, such as the embeddings and the biases, is gathered for the whole step.
    """

    name = "fsdp"
    min_sharded_size = 0

    def total(self, tree: Any) -> Any:
        """A shard's gradient has been summed over its host already."""
        across_hosts = (HOSTS,) if self.target.hosts > 1 else ()
        return jax.tree.map(
            lambda x: jax.lax.psum(x, across_hosts if _is_shard(x) else self.axes), tree, is_leaf=_is_shard
        )

    def make_mesh(self) -> Mesh:
        return Mesh(self.target.mesh.devices.reshape(self.target.hosts, -1), (HOSTS, ROWS))

    def spread(self, gradients: Gradients) -> Gradients:
        def spec(path: Any, x: jax.ShapeDtypeStruct) -> PartitionSpec:
            in_block = re.search(r"/layer_\d+/", jax.tree_util.keystr(path, simple=True, separator="/"))
            return self.sharding_of(x.shape).spec if in_block and x.ndim > 1 else PartitionSpec()

        def on_device(params: Params, batch: Batch) -> Any:
            boxed = jax.tree.map(lambda x, by: Shard(x, by.index(ROWS)) if ROWS in by else x, params, specs)
            return jax.tree.map(lambda x: x.value if _is_shard(x) else x, gradients(boxed, batch), is_leaf=_is_shard)

        specs = jax.tree.map_with_path(spec, self.shapes["params"])
        any_shard = any(ROWS in by for by in jax.tree.leaves(specs))
        out_specs = (PartitionSpec(), specs) if any_shard else PartitionSpec()  # the loss, and its gradients
        in_specs = specs, self.by_row.spec
        return jax.shard_map(on_device, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)


def gathered(params: Params) -> Params:
    """Whole, for code that may read them otherwise than through Flax."""
    return jax.tree.map(lambda x: x.unbox() if _is_shard(x) else x, params, is_leaf=_is_shard)


def _is_shard(x: Any) -> bool:
    return isinstance(x, Shard)
