"""Products of a few rows by large weights, as in a step of decoding on a CPU.

XLA copies the right operand of each product into a layout of its own, which for a few rows costs as much as the
arithmetic. So the weights are put on the left: xW = (Wᵀxᵀ)ᵀ.
"""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from tfm.kernels.linear import row_major
from tfm.kernels.products import matrices, using_products
from tfm.layers.linear import einsum

FEWEST_WEIGHTS = 2**18  # a smaller kernel is copied sooner than the rows are transposed
MOST_ROWS = 64


def weights_on_the_left(variables: dict[str, Any]) -> AbstractContextManager[None]:
    """Inside it, a float32 model with these variables multiplies so. Its kernels are transposed here, once."""
    kernels = matrices(variables, "kernel", FEWEST_WEIGHTS)
    return using_products({module: partial(_product, x, row_major(x.T)) for module, x in kernels.items()})


def _product(kernel: Float[Array, "i o"], transposed: Float[Array, "o i"], x: Float[Array, "*batch i"]) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    if len(rows) > MOST_ROWS:
        y = einsum("ti,io->to", rows, kernel, jnp.float32)
    else:
        y = row_major(einsum("oi,it->ot", transposed, row_major(rows.T), jnp.float32)).T
    return y.reshape(*x.shape[:-1], -1)
