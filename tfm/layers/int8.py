"""Products in int8, for inference. Each column of a weight has a scale, and so has each row that it multiplies."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int8

from tfm.layers.layout import laid_out

COLLECTION = "int8"  # beside "params". A layer that finds its matrix here uses it
FEWEST_WEIGHTS = 2**16  # with fewer, rounding the rows costs as much as the product saves


class Rounded(NamedTuple):
    values: Int8[Array, "rows columns"]
    scales: Float[Array, "#rows #columns"]

    @classmethod
    def of(cls, x: Float[Array, "rows columns"], axis: int) -> "Rounded":
        scales = jnp.maximum(jnp.abs(x).max(axis, keepdims=True), 1e-30) / 127
        return cls(jnp.round(x / scales).astype(jnp.int8), scales)

    def after(self, x: Float[Array, "*batch rows"]) -> Float[Array, "*batch columns"]:
        """`x` times this matrix."""
        rows = Rounded.of(x.reshape(-1, x.shape[-1]), axis=1)
        sums = jnp.matmul(rows.values, self.values, preferred_element_type=jnp.int32)
        return (sums * rows.scales * self.scales).reshape(*x.shape[:-1], -1)


def rounded(module: nn.Module, name: str) -> Rounded | None:
    return module.get_variable(COLLECTION, name)


def with_int8(variables: dict[str, Any]) -> dict[str, Any]:
    """Adds the large kernels, and the embedding table as the output layer reads it."""
    matrices = {
        path: Rounded.of(laid_out(x.T) if path[-1] == "table" else x, axis=0)
        for path, x in flatten_dict(variables["params"]).items()
        if path[-1] == "table" or (path[-1] == "kernel" and x.ndim == 2 and x.size >= FEWEST_WEIGHTS)
    }
    return variables | {COLLECTION: unflatten_dict(matrices)}
