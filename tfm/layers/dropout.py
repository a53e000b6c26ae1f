"""Dropout whose mask is a hash of (row seed, site, offset).

A row gets the same mask on any device and in any micro-batch, and the hash costs a fraction of `jax.random`.
"""

import math
import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

Seeds = UInt32[Array, " batch"]


def dropout(x: Float[Array, "batch ..."], rate: float, seeds: Seeds | None, site: tuple[str, ...]) -> Array:
    """`site` names the place in the model. With no seeds, `x` passes unchanged."""
    if seeds is None or rate == 0:
        return x
    offsets = jnp.arange(math.prod(x.shape[1:]), dtype=jnp.uint32).reshape(x.shape[1:])
    keys = _row_keys(seeds, site).reshape(-1, *[1] * offsets.ndim)
    is_kept = _mix(keys ^ offsets * np.uint32(0x9E3779B9)) >= np.uint32(rate * 2**32)
    return jnp.where(is_kept, x * (1 / (1 - rate)), 0)


def _row_keys(seeds: Seeds, site: tuple[str, ...]) -> UInt32[Array, " batch"]:
    number = np.uint32(zlib.crc32("/".join(site).encode()))
    # XLA compiles equal kernels once. With this number written into them, no two blocks' kernels would be equal.
    return _mix(seeds.astype(jnp.uint32) ^ jax.lax.optimization_barrier(number))


def _mix(bits: Array) -> Array:
    """The multiply and shift rounds of MurmurHash3's finaliser."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    return (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
