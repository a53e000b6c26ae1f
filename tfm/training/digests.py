"""Digests by which a run knows again what has no name: weights, and a user's functions."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tfm.data.hashing import short_digest
from tfm.runtime.devices import Params


def digest_params(params: Params) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(params):
        digest.update(np.asarray(without_keys(leaf)).tobytes())
    return digest.hexdigest()[:20]


def digest_program(function: Callable[..., Any], *shapes: Any) -> str:
    """Of what it computes, with every number that it closes over. Another release of JAX may give another digest."""
    program = jax.make_jaxpr(function)(*shapes)
    text = re.sub(r" at (0x[0-9a-f]+|\S+:\d+)", "", str(program))  # where a function lives is no part of it
    return short_digest(text + digest_params(_constants(program)))


def _constants(program: Any) -> list[Any]:
    """The arrays that its text leaves out. A function that it calls under `jit` has its own."""
    inner = [x for equation in program.eqns for x in jax.tree.leaves(equation.params) if hasattr(x, "eqns")]
    return [*getattr(program, "consts", ()), *(x for called in inner for x in _constants(called))]


def is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def without_keys(x: Any) -> Any:
    """A random key as its numbers, which NumPy can hold."""
    return jax.random.key_data(x) if is_key(x) else x
