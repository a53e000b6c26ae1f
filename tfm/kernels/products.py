"""Other matrix products for a search, whose weights are laid out once for all of its steps."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Int8

from tfm.kernels.linear import row_major
from tfm.layers.embedding import Embedding
from tfm.layers.linear import Linear, einsum

ModulePath = tuple[str, ...]
Products = Mapping[ModulePath, Callable[[Array], Array]]  # of states by a module's matrix

FEWEST_ROUNDED = 2**16  # with fewer weights, rounding the rows costs as much as the product saves
FEWEST_ON_THE_LEFT = 2**18  # a smaller kernel is copied sooner than the rows are transposed
FEW_ROWS = 64


def using_products(products: Products) -> AbstractContextManager[None]:
    """Inside it, these take the place of a linear layer's product by its kernel, and of the logits' by the table."""

    def intercept(method: Callable[..., Any], arguments: Any, options: Any, call: nn.module.InterceptorContext) -> Any:
        module = call.module
        if isinstance(module, Embedding) and call.method_name == "logits" and module.path in products:
            return products[module.path](*arguments)
        if isinstance(module, Linear) and call.method_name == "__call__" and module.path in products:
            (x,) = arguments
            return (products[module.path](x) + module.get_variable("params", "bias", 0)).astype(x.dtype)
        return method(*arguments, **options)

    return nn.intercept_methods(intercept)


def int8_products(variables: Mapping[str, Any]) -> Products:
    """By the large kernels, and by the table for logits. Each column of a weight has a scale, and so has each row."""
    tables = {module: row_major(table.T) for module, table in _matrices(variables, "table").items()}
    chosen = tables | _matrices(variables, "kernel", FEWEST_ROUNDED)
    return {module: partial(_int8_product, *_rounded(matrix, axis=0)) for module, matrix in chosen.items()}


def _rounded(
    x: Float[Array, "rows columns"], axis: int
) -> tuple[Int8[Array, "rows columns"], Float[Array, "#rows #columns"]]:
    scales = jnp.maximum(jnp.abs(x).max(axis, keepdims=True), 1e-30) / 127
    return jnp.round(x / scales).astype(jnp.int8), scales


def _int8_product(matrix: Int8[Array, "i o"], scales: Float[Array, "1 o"], x: Float[Array, "*batch i"]) -> Array:
    rows, row_scales = _rounded(x.reshape(-1, x.shape[-1]), axis=1)
    sums = jnp.matmul(rows, matrix, preferred_element_type=jnp.int32)
    return (sums * row_scales * scales).reshape(*x.shape[:-1], -1)


def weights_on_the_left(variables: Mapping[str, Any]) -> Products:
    """xW as (Wᵀxᵀ)ᵀ, in float32.

    On a CPU, XLA copies the right operand of each product into a layout of its own, which for a few rows costs as much
    as the arithmetic.
    """
    kernels = _matrices(variables, "kernel", FEWEST_ON_THE_LEFT)
    return {module: partial(_left_product, kernel, row_major(kernel.T)) for module, kernel in kernels.items()}


def _left_product(kernel: Float[Array, "i o"], transposed: Float[Array, "o i"], x: Float[Array, "*batch i"]) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    if len(rows) > FEW_ROWS:
        y = einsum("ti,io->to", rows, kernel, jnp.float32)
    else:
        y = row_major(einsum("oi,it->ot", transposed, row_major(rows.T), jnp.float32)).T
    return y.reshape(*x.shape[:-1], -1)


def _matrices(variables: Mapping[str, Any], name: str, fewest_weights: int = 0) -> dict[ModulePath, Array]:
    """The parameters of this name, by their modules."""
    found = {path[:-1]: x for path, x in flatten_dict(variables["params"]).items() if path[-1] == name}
    return {module: x for module, x in found.items() if x.ndim == 2 and x.size >= fewest_weights}
