"""Products in int8, for inference. Each column of a weight has a scale, and so has each row that it multiplies."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Int8

from tfm.kernels.linear import row_major
from tfm.layers.embedding import Embedding
from tfm.layers.linear import Linear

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
    tables = {module: row_major(table.T) for module, table in _matrices(variables, "table").items()}
    chosen = tables | _matrices(variables, "kernel", FEWEST_WEIGHTS)
    rounded = {module: Rounded.of(matrix, axis=0) for module, matrix in chosen.items()}

    def intercept(method: Callable[..., Any], arguments: Any, options: Any, call: nn.module.InterceptorContext) -> Any:
        module = call.module
        if isinstance(module, Embedding) and call.method_name == "logits" and module.path in rounded:
            return rounded[module.path].after(*arguments)
        if isinstance(module, Linear) and call.method_name == "__call__" and module.path in rounded:
            (x,) = arguments
            return (rounded[module.path].after(x) + module.get_variable("params", "bias", 0)).astype(x.dtype)
        return method(*arguments, **options)

    return nn.intercept_methods(intercept)


def _matrices(variables: dict[str, Any], name: str, fewest_weights: int = 0) -> dict[tuple[str, ...], Array]:
    """The parameters of this name, by their modules' paths."""
    found = {path[:-1]: x for path, x in flatten_dict(variables["params"]).items() if path[-1] == name}
    return {module: x for module, x in found.items() if x.ndim == 2 and x.size >= fewest_weights}
