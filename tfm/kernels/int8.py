"""Products in int8, for inference. Each column of a weight has a scale, and so has each row that it multiplies."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int8

from tfm.kernels.linear import row_major
from tfm.kernels.products import matrices, using_products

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


def int8_products(variables: dict[str, Any]) -> AbstractContextManager[None]:
    """Inside it, a model with these variables multiplies in int8: by its large kernels, and by its table for logits.

    The weights are rounded once, here, and not at each step of a search.
    """
    tables = {module: row_major(table.T) for module, table in matrices(variables, "table").items()}
    chosen = tables | matrices(variables, "kernel", FEWEST_WEIGHTS)
    return using_products({module: Rounded.of(matrix, axis=0).after for module, matrix in chosen.items()})
