"""Puts other matrix products in a model's place, for inference. Their weights are laid out once, beforehand."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import flax.linen as nn
from flax.traverse_util import flatten_dict
from jaxtyping import Array

from tfm.layers.embedding import Embedding
from tfm.layers.linear import Linear

ModulePath = tuple[str, ...]
Product = Callable[[Array], Array]  # of states by one matrix


def matrices(variables: Mapping[str, Any], name: str, fewest_weights: int = 0) -> dict[ModulePath, Array]:
    """The parameters of this name, by their modules."""
    found = {path[:-1]: x for path, x in flatten_dict(variables["params"]).items() if path[-1] == name}
    return {module: x for module, x in found.items() if x.ndim == 2 and x.size >= fewest_weights}


def using_products(products: Mapping[ModulePath, Product]) -> AbstractContextManager[None]:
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
