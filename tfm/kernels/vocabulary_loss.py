"""`vocabulary_loss` a few positions at a time, so that a batch's logits never exist all at once.

With logits z = states · tableᵀ + bias and a smoothed label p, the loss at a position is logsumexp(z) − p · z. The
second term needs one row of the table and its mean, so only the first touches the whole vocabulary.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.kernels.linear import OverTokens, cpu_over_tokens, over_tokens
from tfm.layers.attention import MASKED
from tfm.layers.linear import einsum


@dataclass(frozen=True)
class ChunkedLoss:
    chunk: int  # logits at once, on each device
    multiple: int  # the sizes of a product's operands are padded to one
    over_tokens: OverTokens
    rounded: Callable[[Array, DTypeLike], Array]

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
        weights = jax.lax.stop_gradient(weights)

        def smoothed(entries: Array) -> Array:
            chosen = entries[labels]
            return (1 - smoothing) * chosen + smoothing * entries.mean(axis=0) if smoothing else chosen

        label_logits = jnp.sum(states * smoothed(table), axis=-1)
        if bias is not None:
            label_logits += smoothed(bias)
        return _log_sum_exp(states, table, bias, weights, dtype, self) - jnp.sum(weights * label_logits)


def _cpu_rounded(exps: Array, dtype: DTypeLike) -> Array:
    """XLA rounds to bfloat16 as slowly as it exponentiates. This may lose a NaN, but the largest logit has it."""
    if jnp.dtype(dtype) != jnp.bfloat16:
        return exps.astype(dtype)
    return ((exps.view(jnp.uint32) + 2**15) >> 16).astype(jnp.uint16).view(jnp.bfloat16)


# A CPU's chunk should stay in its cache, and an accelerator's keep it busy. A GPU copies the operands of a product
# whose sizes are no multiples of its tiles, and widens them to float32 if one is a vector.
CPU_LOSS = ChunkedLoss(2**22, 1, cpu_over_tokens, _cpu_rounded)
ACCELERATOR_LOSS = ChunkedLoss(2**28, 64, over_tokens, jnp.astype)


@partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def _log_sum_exp(
    states: Array, table: Array, bias: Array | None, weights: Array, dtype: DTypeLike, loss: ChunkedLoss
) -> Array:
    return _with_gradients(states, table, bias, weights, dtype, loss)[0]


def _with_gradients(
    states: Array, table: Array, bias: Array | None, weights: Array, dtype: DTypeLike, loss: ChunkedLoss
) -> tuple[Array, Any]:
    """The result is a scalar, so its gradients can be taken while a chunk's softmax is at hand, not recomputed."""
    tokens, vocab, has_bias = weights.size, len(table), bias is not None
    if padding := -vocab % loss.multiple:
        bias = jnp.pad(jnp.zeros(vocab) if bias is None else bias, (0, padding), constant_values=MASKED)
        table = jnp.pad(table.astype(dtype), ((0, padding), (0, 0)))
    # Each chunk also adds to the whole table's gradient, which must not cost more than its logits do.
    most = max(loss.chunk, 2 * table.size)
    count = min(tokens, -(-tokens * len(table) // most))

    def chunks(x: Array) -> Array:
        rows = jnp.pad(x.reshape(tokens, -1), ((0, -tokens % count), (0, 0)))
        return rows.reshape(count, -1, rows.shape[1])

    def add(gradients: Any, chunk: tuple[Array, Array]) -> tuple[Any, tuple[Array, Array]]:
        d_table, d_bias = gradients
        x, weight = chunk
        logits = einsum("tw,vw->tv", x, table, dtype)
        if bias is not None:
            logits += bias
        top = logits.max(axis=-1, keepdims=True)
        exps = jax.lax.optimization_barrier(loss.rounded(jnp.exp(logits - top), dtype))
        total = exps.sum(axis=-1, keepdims=True, dtype=jnp.float32)
        # The softmax's division is done on the narrow side of each product.
        scale = weight / total
        d_table += loss.over_tokens(x * scale, exps, dtype)
        if has_bias:
            d_bias += einsum("ot,tv->ov", jnp.pad(scale.T, ((0, loss.multiple - 1), (0, 0))), exps, dtype)[0]
        d_x = scale * einsum("tv,vw->tw", exps, table, dtype)
        return (d_table, d_bias), (weight * (top + jnp.log(total)), d_x)

    zeros = jnp.zeros(table.T.shape), jnp.zeros(len(table))
    (d_table, d_bias), (values, d_states) = jax.lax.scan(add, zeros, (chunks(states), chunks(weights)))
    d_states = d_states.reshape(-1, states.shape[-1])[:tokens].reshape(states.shape)
    return values.sum(), (d_states, d_table.T[:vocab], d_bias[:vocab] if has_bias else None)


def _backward(dtype: DTypeLike, loss: ChunkedLoss, gradients: Any, cotangent: Array) -> tuple[Array | None, ...]:
    return *jax.tree.map(lambda gradient: cotangent * gradient, gradients), None


_log_sum_exp.defvjp(_with_gradients, _backward)
