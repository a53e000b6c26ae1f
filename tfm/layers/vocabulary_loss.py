"""Cross-entropy over a vocabulary, a few positions at a time, so that a batch's logits never exist all at once.

With logits z = states · tableᵀ + bias and a smoothed label p, the loss at a position is logsumexp(z) − p · z. The
second term needs one row of the table and its mean, so only the first touches the whole vocabulary.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.layers.attention import MASKED
from tfm.layers.linear import over_tokens, product
from tfm.runtime.devices import on_cpu

# Logits in one chunk, on each device: a CPU's should stay in its cache, and an accelerator's keep it busy.
CPU_CHUNK, ACCELERATOR_CHUNK = 2**22, 2**28
ALIGNED = 64  # a GPU copies the operands of a product whose sizes are no multiples of its tiles


def vocabulary_loss(
    states: Float[Array, "batch length width"],
    table: Float[Array, "vocab width"],
    labels: Int[Array, "batch length"],
    weights: Float[Array, "batch length"],
    smoothing: float = 0.0,
    dtype: DTypeLike = jnp.float32,
    bias: Float[Array, " vocab"] | None = None,
) -> Float[Array, ""]:
    """The weighted sum of the losses at all positions. It has no gradient with respect to `weights`."""
    weights = jax.lax.stop_gradient(weights)

    def smoothed(entries: Array) -> Array:
        return (1 - smoothing) * entries[labels] + (smoothing and smoothing * entries.mean(axis=0))

    wanted = jnp.sum(states * smoothed(table), axis=-1) + (0 if bias is None else smoothed(bias))
    if not on_cpu() and (spare := -len(table) % ALIGNED):
        bias = jnp.pad(jnp.zeros(len(table)) if bias is None else bias, (0, spare), constant_values=MASKED)
        table = jnp.pad(table, ((0, spare), (0, 0)))
    return _log_sum_exp(states, table, bias, weights, dtype) - jnp.sum(weights * wanted)


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def _log_sum_exp(states: Array, table: Array, bias: Array | None, weights: Array, dtype: DTypeLike) -> Array:
    return _with_gradients(states, table, bias, weights, dtype)[0]


def _with_gradients(
    states: Array, table: Array, bias: Array | None, weights: Array, dtype: DTypeLike
) -> tuple[Array, Any]:
    """The result is a scalar, so its gradients can be taken while a chunk's softmax is at hand, not recomputed."""
    tokens = weights.size
    # Each chunk also adds to the whole table's gradient, which must not cost more than its logits do.
    most = max(CPU_CHUNK if on_cpu() else ACCELERATOR_CHUNK, 2 * table.size)
    count = min(tokens, -(-tokens * len(table) // most))

    def chunks(x: Array) -> Array:
        return jnp.pad(x.reshape(tokens, -1), ((0, -tokens % count), (0, 0))).reshape(count, -(-tokens // count), -1)

    def add(gradients: Any, chunk: tuple[Array, Array]) -> tuple[Any, tuple[Array, Array]]:
        (d_table, d_bias), (x, weight) = gradients, chunk
        logits = product("tw,vw->tv", x, table, dtype) + (0 if bias is None else bias)
        top = logits.max(axis=-1, keepdims=True)
        exps = jax.lax.optimization_barrier(_narrowed(jnp.exp(logits - top), dtype))
        total = exps.sum(axis=-1, keepdims=True, dtype=jnp.float32)
        # The softmax's division is done on the narrow side of each product.
        scale = weight / total
        d_table += over_tokens(x * scale, exps, dtype)
        d_bias = None if bias is None else d_bias + product("ot,tv->ov", scale.T, exps, dtype)[0]
        return (d_table, d_bias), (weight * (top + jnp.log(total)), scale * product("tv,vw->tw", exps, table, dtype))

    zeros, parts = jax.tree.map(jnp.zeros_like, (table.T, bias)), (chunks(states), chunks(weights))
    (d_table, d_bias), (values, d_states) = jax.lax.scan(add, zeros, parts)
    d_states = d_states.reshape(-1, states.shape[-1])[:tokens].reshape(states.shape)
    return values.sum(), (d_states, d_table.T, d_bias)


def _narrowed(exps: Array, dtype: DTypeLike) -> Array:
    """On a CPU, XLA rounds to bfloat16 as slowly as it exponentiates. This may lose a NaN, but `top` has it."""
    if not on_cpu() or jnp.dtype(dtype) != jnp.bfloat16:
        return exps.astype(dtype)
    return ((exps.view(jnp.uint32) + 2**15) >> 16).astype(jnp.uint16).view(jnp.bfloat16)


def _backward(_: DTypeLike, gradients: Any, cotangent: Array) -> tuple[Array | None, ...]:
    return *jax.tree.map(lambda gradient: cotangent * gradient, gradients), None


_log_sum_exp.defvjp(_with_gradients, _backward)
