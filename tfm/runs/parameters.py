"""Weights for a module that differs from the one that they were trained in."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array

from tfm.errors import UserError
from tfm.runtime.console import listed, say, warn
from tfm.runtime.devices import Params, parameter_path
from tfm.runtime.traces import shapes_of


def completed(
    given: Params, init: Callable[[Array], Params], seed: int = 0, spare: Collection[str] = (), identity: Any = None
) -> tuple[Params, list[str]]:
    """What `init` gives, with the `given` weights wherever there are any; and the paths of those that start fresh.

    It says which those are, and which of the given ones are left out, unless they are under a `spare` name.
    `identity` is that of `init`, for `shapes_of`.
    """
    key = jax.random.key(seed)
    old, shapes = (flatten_dict(params["params"], sep="/") for params in (given, shapes_of(init, identity)))
    for path, x in old.items():
        if path in shapes and x.shape != shapes[path].shape:
            raise UserError(f"the checkpoint has {path} in the shape {x.shape}, and this model in {shapes[path].shape}")
    new = {path: old[path] for path in shapes if path in old}
    if fresh := [path for path in shapes if path not in old]:
        say(f"the checkpoint has no {describe_paths(fresh)}, so they start fresh")
        new |= jax.jit(lambda key: _some(init(key), fresh))(key)
    if unused := [path for path in old if path not in shapes and path.partition("/")[0] not in spare]:
        say(f"this model does not use the checkpoint's {describe_paths(unused)}")
    return {"params": unflatten_dict(new, sep="/")}, fresh


def _some(params: Params, paths: list[str]) -> dict[str, Array]:
    flat = flatten_dict(params["params"], sep="/")
    return {path: flat[path] for path in paths}


def describe_paths(paths: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(re.sub(r"layer_\d+", "layer_*", path) for path in paths)), 40)


def warn_if_untrained(fresh: Iterable[str], reason: str, pattern: str | None) -> None:
    """`reason` is the flag that trains only the paths with that `pattern`."""
    if untrained := [path for path in fresh if pattern and not re.search(pattern, path)]:
        warn(f"{reason} leaves out {describe_paths(untrained)}, which will stay as they were drawn")


def require_finite(params: Params, owner: object) -> None:
    for keys, x in jax.tree.leaves_with_path(params):
        if not isinstance(x, jax.core.Tracer) and not np.isfinite(x).all():
            raise UserError(
                f"{owner} has a NaN or an infinity in {parameter_path(keys)}, so its weights are broken; "
                "take another copy or checkpoint"
            )


def require_alike(params: Params, like: Params) -> None:
    new, old = (
        {parameter_path(keys): getattr(x, "shape", ()) for keys, x in jax.tree.leaves_with_path(tree)}
        for tree in (params, like)
    )
    for path in {**old, **new}:
        if old.get(path) != new.get(path):
            given, wanted = (f"of the shape {shapes[path]}" if path in shapes else "missing" for shapes in (new, old))
            raise UserError(f"{path} is {given} in these parameters, and {wanted} in the model's")
    if not hasattr(params, "keys") or list(params.keys()) != ["params"]:
        raise UserError("the parameters must be under the key 'params', as the model's are")
