"""Compares a kernel with its plain twin, on the device that it would run on."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from tfm.layers.attention import Attend, Mask, attend
from tfm.runtime.target import Target

TOLERANCE = 0.05  # of the largest value: wide enough for bfloat16, and far below what a wrong mask gives


def attention_mismatch(kernel: Attend, heads: int, depth: int, dtype: DTypeLike, biased: bool = False) -> float:
    """The largest relative difference from `attend`, in results and gradients.

    The rows are packed and padded: in self-attention, with and without a causal mask, and in cross-attention.
    If `biased`, self-attention has a bias, whose gradient counts too, since T5 learns by it.
    """
    rng = np.random.default_rng(0)
    queries = np.repeat([[1, 2, 0], [1, 1, 1], [0, 0, 0]], [70, 100, 10], axis=1)
    other_keys = np.repeat([[1, 2], [1, 0], [0, 0]], [28, 162], axis=1)
    cases = []
    for keys, causal in ((queries, False), (queries, True), (other_keys, False)):
        qkv = [rng.normal(size=(*side.shape, heads, depth)).astype(dtype) for side in (queries, keys, keys)]
        scores_shape = 3, heads, queries.shape[1], keys.shape[1]
        bias = np.float32(rng.normal(size=scores_shape)) if biased and keys is queries else None
        cotangent = np.float32(rng.normal(size=qkv[0].shape))
        cases.append((qkv, Mask(jnp.asarray(queries), jnp.asarray(keys), causal), bias, cotangent))

    def with_gradients(function: Attend, qkv: Any, mask: Mask, bias: Any, cotangent: jax.Array) -> Any:
        valid = (mask.query_segments > 0)[..., None, None]

        def at_real_tokens(q: jax.Array, k: jax.Array, v: jax.Array, bias: jax.Array | None) -> jax.Array:
            return function(q, k, v, mask, bias).astype(jnp.float32) * valid

        result, backward = jax.vjp(at_real_tokens, *qkv, bias)
        return result, backward(cotangent)

    def outcomes(function: Attend) -> list[np.ndarray]:
        compiled = Target.here().jit(lambda cases: [with_gradients(function, *case) for case in cases])
        return [np.asarray(x, np.float32) for x in jax.tree.leaves(compiled(cases))]

    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(outcomes(kernel), outcomes(attend), strict=True)]
    return float(np.nan_to_num(errors, nan=np.inf).max())
