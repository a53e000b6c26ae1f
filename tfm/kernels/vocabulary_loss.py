"""`vocabulary_loss` a few positions at a time, so that a batch's logits never exist all at once.

With logits z = states · tableᵀ + bias and a smoothed label p, the loss at a position is logsumexp(z) − p · z. The
second term needs one row of the table and its mean, so only the first touches the whole vocabulary.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.kernels.linear import cpu_over_tokens, over_tokens
from tfm.layers.attention import MASKED
from tfm.layers.linear import einsum


@dataclass(frozen=True)
class ChunkedLoss:
    chunk: int  # logits at once, on each device
    multiple: int  # the sizes of a product's operands are padded to one
    on_cpu: bool  # which keeps its logits in float32, and adds up the table's gradient transposed

    def __call__(
        self,
        states: Float[Array, "batch length width"],
        table: Float[Array, "vocab width"],
        labels: Int[Array, "batch length"],
        weights: Float[Array, "batch length"],
        smoothing: float = 0.0,
        dtype: DTypeLike = jnp.float32,
        bias: Float[Array, " vocab"] | None = None,
    ) -> Float[Array, ""]:
        """It has no gradient with respect to `weights`, which are data."""
        return _loss(states, table, bias, labels, jax.lax.stop_gradient(weights), smoothing, dtype, self)


def _cpu_rounded(exps: Array, dtype: DTypeLike) -> Array:
    """XLA rounds to bfloat16 as slowly as it exponentiates. This may lose a NaN, but the largest logit has it."""
    if jnp.dtype(dtype) != jnp.bfloat16:
        rounded = exps.astype(dtype)
    else:
        rounded = ((exps.view(jnp.uint32) + 2**15) >> 16).astype(jnp.uint16).view(jnp.bfloat16)
    return jax.lax.optimization_barrier(rounded)  # or else each of its readers would exponentiate again


# A CPU's chunk should stay in its cache, and an accelerator's keep it busy. A GPU copies the operands of a product
# whose sizes are no multiples of its tiles, and widens them to float32 if one is a vector.
CPU_LOSS = ChunkedLoss(2**22, 1, on_cpu=True)
ACCELERATOR_LOSS = ChunkedLoss(2**27, 64, on_cpu=False)


@partial(jax.custom_vjp, nondiff_argnums=(5, 6, 7))
def _loss(*arguments: Any) -> Array:
    return _with_gradients(*arguments)[0]


def _with_gradients(
    states: Array,
    table: Array,
    bias: Array | None,
    labels: Array,
    weights: Array,
    smoothing: float,
    dtype: DTypeLike,
    loss: ChunkedLoss,
) -> tuple[Array, Any]:
    """The result is a scalar, so its gradients can be taken while a chunk's softmax is at hand, not recomputed."""
    vocab, has_bias = len(table), bias is not None
    if padding := -vocab % loss.multiple:
        bias = jnp.pad(jnp.zeros(vocab) if bias is None else bias, (0, padding), constant_values=MASKED)
        table = jnp.pad(table, ((0, padding), (0, 0)))

    def smoothed(entries: Array) -> Array:
        chosen = entries[labels]
        return (1 - smoothing) * chosen + smoothing * entries[:vocab].mean(axis=0) if smoothing else chosen

    def label_term(states: Array, table: Array, bias: Array | None) -> Array:
        logits = jnp.sum(states * smoothed(table), axis=-1)
        if bias is not None:
            logits += smoothed(bias)
        return -jnp.sum(weights * logits)

    first = _log_sum_exp(states, table, bias, weights, dtype, loss, has_bias)
    second = jax.value_and_grad(label_term, (0, 1, 2))(states, table, bias)
    value, (d_states, d_table, d_bias) = jax.tree.map(jnp.add, first, second)
    return value, (d_states, d_table[:vocab], d_bias[:vocab] if has_bias else None)


def _backward(_: float, dtype: DTypeLike, loss: ChunkedLoss, gradients: Any, cotangent: Array) -> tuple[Any, ...]:
    return *jax.tree.map(lambda gradient: cotangent * gradient, gradients), None, None


_loss.defvjp(_with_gradients, _backward)


def _log_sum_exp(
    states: Array,
    table: Array,
    bias: Array | None,
    weights: Array,
    dtype: DTypeLike,
    loss: ChunkedLoss,
    learns_bias: bool,
) -> tuple[Array, Any]:
    """Its weighted sum, and that sum's gradients."""
    tokens, table = weights.size, table.astype(dtype)
    # Each chunk also adds to the whole table's gradient, which must not cost more than its logits do.
    most = max(loss.chunk, 2 * table.size)
    count = min(tokens, math.ceil(tokens * len(table) / most))

    def chunks(x: Array) -> Array:
        rows = jnp.pad(x.reshape(tokens, -1), ((0, -tokens % count), (0, 0)))
        return rows.reshape(count, -1, rows.shape[1])

    def add(gradients: Any, chunk: tuple[Array, Array]) -> tuple[Any, tuple[Array, Array]]:
        d_table, d_bias = gradients
        x, weight = chunk
        logits = einsum("tw,vw->tv", x, table, dtype, jnp.float32 if loss.on_cpu else dtype).astype(jnp.float32)
        if bias is not None:
            logits += bias
        top = logits.max(axis=-1, keepdims=True)
        exps = jnp.exp(logits - top)
        exps = _cpu_rounded(exps, dtype) if loss.on_cpu else exps.astype(dtype)
        total = exps.sum(axis=-1, keepdims=True, dtype=jnp.float32)
        # The softmax's division is done on the narrow side of each product.
        scale = weight / total
        if loss.on_cpu:
            d_table += cpu_over_tokens(x * scale, exps, dtype)
        else:
            d_table += over_tokens(exps, x * scale, dtype)
        if learns_bias:
            d_bias += einsum("ot,tv->ov", jnp.pad(scale.T, ((0, loss.multiple - 1), (0, 0))), exps, dtype)[0]
        d_x = scale * einsum("tv,vw->tw", exps, table, dtype)
        return (d_table, d_bias), (weight * (top + jnp.log(total)), d_x)

    zeros = jnp.zeros(table.T.shape if loss.on_cpu else table.shape), jnp.zeros(len(table))
    (d_table, d_bias), (values, d_states) = jax.lax.scan(add, zeros, (chunks(states), chunks(weights)))
    d_states = d_states.reshape(-1, states.shape[-1])[:tokens].reshape(states.shape)
    d_table = d_table.T if loss.on_cpu else d_table
    return values.sum(), (d_states, d_table, None if bias is None else d_bias)
