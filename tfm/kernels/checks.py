"""Compares an attention kernel with the plain core, on the device that it would run on."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from tfm.layers.attention import Attend, Mask, attend
from tfm.runtime.target import Target

TOLERANCE = 0.05  # of the largest value: wide enough for bfloat16, and far below what a wrong mask gives


def mismatch(kernel: Attend, heads: int, depth: int, dtype: DTypeLike, biased: bool = False) -> float:
    """The largest relative difference from the plain core, in results and gradients, on packed and padded rows."""
    rng = np.random.default_rng(0)
    queries = np.repeat([[1, 2, 0], [1, 1, 1], [0, 0, 0]], [20, 30, 10], axis=1)
    other_keys = np.repeat([[1, 2], [1, 0], [0, 0]], [28, 100], axis=1)
    cases = []
    for keys, causal in ((queries, False), (queries, True), (other_keys, False)):
        qkv = [rng.normal(size=(*side.shape, heads, depth)).astype(dtype) for side in (queries, keys, keys)]
        bias = np.float32(rng.normal(size=(3, heads, 60, keys.shape[1]))) if biased else None
        cotangent = np.float32(rng.normal(size=qkv[0].shape))
        cases.append((qkv, Mask(jnp.asarray(queries), jnp.asarray(keys), causal), bias, cotangent))

    def outcomes(function: Attend) -> list[np.ndarray]:
        compiled = Target.here().jit(lambda cases: [_with_gradients(function, *case) for case in cases])
        return [np.asarray(x, np.float32) for x in jax.tree.leaves(compiled(cases))]

    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(outcomes(kernel), outcomes(attend), strict=True)]
    return float(np.nan_to_num(errors, nan=np.inf).max())


def _with_gradients(kernel: Attend, qkv: list[jax.Array], mask: Mask, bias: Any, cotangent: jax.Array) -> Any:
    valid = (mask.query_segments > 0)[..., None, None]
    result, backward = jax.vjp(lambda q, k, v: kernel(q, k, v, mask, bias).astype(jnp.float32) * valid, *qkv)
    return result, backward(cotangent)
