"""Cross-entropy over a vocabulary, a few positions at a time, so that a batch's logits never exist all at once.

With logits z = states · tableᵀ and a smoothed label p, the loss at a position is logsumexp(z) − p · z. The second term
needs one row of the table and its mean, so only the first touches the whole vocabulary.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.layers.linear import product

# Logits in one chunk, on each device: a CPU's should stay in its cache, and an accelerator's keep it busy.
CPU_CHUNK, ACCELERATOR_CHUNK = 2**22, 2**27


def vocabulary_loss(
    states: Float[Array, "batch length width"],
    table: Float[Array, "vocab width"],
    labels: Int[Array, "batch length"],
    weights: Float[Array, "batch length"],
    smoothing: float = 0.0,
    dtype: DTypeLike = jnp.float32,
) -> Float[Array, ""]:
    """The weighted sum of the losses at all positions. It has no gradient with respect to `weights`."""
    weights = jax.lax.stop_gradient(weights)
    wanted = (1 - smoothing) * table[labels] + smoothing * table.mean(axis=0)
    return _log_sum_exp(states, table, weights, dtype) - jnp.sum(weights[..., None] * states * wanted)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _log_sum_exp(states: Array, table: Array, weights: Array, dtype: DTypeLike) -> Array:
    return _with_gradients(states, table, weights, dtype)[0]


def _with_gradients(states: Array, table: Array, weights: Array, dtype: DTypeLike) -> tuple[Array, tuple[Array, Array]]:
    """The result is a scalar, so its gradients can be taken while a chunk's softmax is at hand, not recomputed."""
    batch, length, width = states.shape
    most = (CPU_CHUNK if jax.default_backend() == "cpu" else ACCELERATOR_CHUNK) * jax.device_count()
    size = max(n for n in range(1, length + 1) if length % n == 0 and (n == 1 or n * batch * len(table) <= most))

    def chunks(x: Array) -> Array:
        """Cut within rows, so that no token leaves its device."""
        return x.reshape(batch, -1, size, x.shape[-1]).swapaxes(0, 1).reshape(-1, batch * size, x.shape[-1])

    def add(table_gradient: Array, chunk: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        x, weight = chunk
        logits = product("tw,vw->tv", x, table, dtype)
        top = logits.max(axis=-1, keepdims=True)
        exps = jnp.exp(logits - top)
        total = exps.sum(axis=-1, keepdims=True)
        # The softmax's division is done on the narrow side of each product.
        scale = weight / total
        table_gradient += product("tw,tv->wv", x * scale, exps, dtype)
        return table_gradient, (weight * (top + jnp.log(total)), scale * product("tv,vw->tw", exps, table, dtype))

    parts = (chunks(states), chunks(weights[..., None]))
    table_gradient, (values, state_gradient) = jax.lax.scan(add, jnp.zeros_like(table.T), parts)
    state_gradient = state_gradient.reshape(-1, batch, size, width).swapaxes(0, 1).reshape(states.shape)
    return values.sum(), (state_gradient, table_gradient.T)


def _backward(_: DTypeLike, gradients: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array, None]:
    return cotangent * gradients[0], cotangent * gradients[1], None


_log_sum_exp.defvjp(_with_gradients, _backward)
