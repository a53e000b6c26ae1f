"""An output layer that has only the candidates of a shortlist: some for every sentence, and some for each."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tfm.data.datasets.shortlist import NONE
from tfm.decoding.pool import Likeliest, likeliest
from tfm.kernels.linear import row_major
from tfm.layers.attention import MASKED
from tfm.layers.linear import einsum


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
