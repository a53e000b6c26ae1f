"""A step's likeliest tokens: of the whole vocabulary, or of the candidates of a shortlist."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tfm.data.datasets.shortlist import NONE
from tfm.decoding.search import take
from tfm.kernels.linear import row_major
from tfm.layers.attention import MASKED
from tfm.layers.linear import einsum

BLOCK = 32
Likeliest = tuple[Float[Array, "*batch k"], Int[Array, "*batch k"]]  # log-probabilities, and their tokens


def likeliest(logits: Float[Array, "*batch vocab"], k: int, never: Bool[np.ndarray, " vocab"]) -> Likeliest:
    """The top `k` log-probabilities and their tokens, leaving out those that are `never` written.

    They are sought in the few blocks of the vocabulary that can hold them.
    """
    rows, spare = logits.reshape(-1, len(never)), -len(never) % BLOCK
    blocks = jnp.pad(rows, ((0, 0), (0, spare)), constant_values=-jnp.inf).reshape(len(rows), -1, BLOCK)
    banned = np.pad(never, (0, spare)).reshape(-1, BLOCK)
    # A block may owe its place to a banned token, so one more is taken for each block that has any.
    tops = blocks.max(axis=-1)
    _, chosen = jax.lax.top_k(tops, min(k + banned.any(axis=1).sum(), len(banned)))
    top = tops.max(axis=-1, keepdims=True)  # a slice of top_k's result would make XLA sort whole rows
    log_total = jnp.log(jnp.exp(rows - top).sum(axis=-1, keepdims=True))
    near = jnp.where(jnp.asarray(banned)[chosen], -jnp.inf, take(blocks, chosen)).reshape(len(rows), -1)
    best, indices = jax.lax.top_k(near, min(k, len(never)))
    tokens = jnp.minimum(take(chosen, indices // BLOCK) * BLOCK + indices % BLOCK, len(never) - 1)
    return (best - top - log_total).reshape(*logits.shape[:-1], -1), tokens.reshape(*logits.shape[:-1], -1)


class Candidates(NamedTuple):
    """Tokens, with their part of the output layer. A CPU multiplies several times sooner in this order."""

    tokens: Int[Array, "*slots candidates"]
    kernel: Float[Array, "*slots width candidates"]
    bias: Float[Array, "*slots candidates"]

    @classmethod
    def of(cls, tokens: Array, vectors: Float[Array, "*slots candidates width"], bias: Array) -> "Candidates":
        return cls(tokens, row_major(vectors.swapaxes(-1, -2)), jnp.where(tokens == NONE, MASKED, bias))


def likeliest_listed(
    states: Float[Array, "slots beam width"], common: Candidates, own: Candidates, k: int
) -> Likeliest:
    """By a softmax over the `common` candidates and each slot's `own`."""
    common_logits = einsum("sbw,wc->sbc", states, common.kernel, common.kernel.dtype) + common.bias
    own_logits = einsum("sbw,swc->sbc", states, own.kernel, own.kernel.dtype) + own.bias[:, None]
    logits = jnp.concatenate([common_logits, own_logits], axis=-1)
    log_probs, chosen = likeliest(logits, k, np.zeros(logits.shape[-1], bool))
    listed = jnp.hstack([jnp.tile(common.tokens, (len(states), 1)), own.tokens])
    tokens = jnp.take_along_axis(listed[:, None], chosen, axis=-1)
    return jnp.where(tokens == NONE, -jnp.inf, log_probs), jnp.maximum(tokens, 0)
