"""`activate` for bfloat16 states, with no float32 array of their size kept for the gradient."""

import math
import re
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from tfm.kernels.linear import ROUNDED_KERNEL
from tfm.layers.feed_forward import FeedForward, activate, contracted


def lean_contracted(layer: FeedForward, hidden: Array, gate: Array | None) -> Array:
    """In every second block, the activation's output is not kept for the gradient.

    That output is a quarter of what a block keeps. The pass that takes the activation's gradient writes it again, so
    each byte of memory that is saved costs a byte of traffic.
    """
    if not re.search(r"layer_\d*[02468]/", "/".join(layer.path)):
        return contracted(layer, hidden, gate)
    policy = jax.checkpoint_policies.save_only_these_names(ROUNDED_KERNEL)
    return nn.remat(contracted, policy=policy)(layer, hidden, gate)


def recomputed_activate(name: str, x: Array) -> Array:
    """The gradient computes the activation again, which costs less than keeping it."""
    if x.dtype == jnp.float32:
        return activate(name, x)
    return jax.checkpoint(partial(activate, name))(x)


def epilogue_activate(name: str, x: Array) -> Array:
    """cuBLAS applies GELU as it writes a product, which saves a pass over the widest states.

    It has only the approximation by tanh. That is within 0.0005 of the exact one, where bfloat16 rounds 1 by 0.004.
    """
    if name in ("gelu", "gelu_new") and x.dtype == jnp.bfloat16:
        return _tanh_gelu(x)
    return recomputed_activate(name, x)


@jax.custom_vjp
def _tanh_gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=True)  # XLA knows it by this very form


def _backward(saved: Array, cotangent: Array) -> tuple[Array]:
    """In float32, from GELU(x) = x σ(ax + bx³), which is the same function."""
    x = saved.astype(jnp.float32)
    a = math.sqrt(8 / math.pi)
    b = 0.044715 * a
    gate = jax.nn.sigmoid(x * (a + b * x * x))
    slope = gate + x * gate * (1 - gate) * (a + 3 * b * x * x)
    return ((cotangent * slope).astype(saved.dtype),)


_tanh_gelu.defvjp(lambda x: (_tanh_gelu(x), x), _backward)
