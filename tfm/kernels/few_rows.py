"""Products of a few rows by large weights, as in a step of decoding on a CPU.

XLA copies the right operand of each product into a layout of its own, which for a few rows costs as much as the
arithmetic. So the weights are put on the left: xW = (Wᵀxᵀ)ᵀ.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import flax.linen as nn
from flax.traverse_util import flatten_dict

from tfm.kernels.linear import row_major
from tfm.layers.linear import Linear, einsum

FEWEST_WEIGHTS = 2**18  # a smaller kernel is copied sooner than the rows are transposed
MOST_ROWS = 64


def weights_on_the_left(variables: dict[str, Any]) -> AbstractContextManager[None]:
    """Inside it, a model with these variables multiplies so. The weights are transposed here, and not at each step."""
    weights = flatten_dict(variables["params"])
    transposed = {
        tuple(path): row_major(x.T)
        for (*path, name), x in weights.items()
        if name == "kernel" and x.ndim == 2 and x.size >= FEWEST_WEIGHTS
    }

    def intercept(method: Callable[..., Any], arguments: Any, options: Any, call: nn.module.InterceptorContext) -> Any:
        module = call.module
        if not (isinstance(module, Linear) and call.method_name == "__call__" and module.path in transposed):
            return method(*arguments, **options)
        (x,) = arguments
        if math.prod(x.shape[:-1]) > MOST_ROWS:
            return method(x)
        columns = row_major(x.reshape(-1, x.shape[-1]).T)
        y = row_major(einsum("oi,it->ot", transposed[module.path], columns, module.dtype)).T
        return (y.reshape(*x.shape[:-1], -1) + weights.get((*module.path, "bias"), 0)).astype(x.dtype)

    return nn.intercept_methods(intercept)
