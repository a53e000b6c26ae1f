"""An output layer for each sentence, which has only the candidates of its shortlist."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tfm.data.datasets.shortlist import NONE
from tfm.decoding.pool import Likeliest, likeliest
from tfm.layers.attention import MASKED
from tfm.layers.linear import einsum


class Shortlisted(NamedTuple):
    candidates: Int[Array, "slots candidates"]
    vectors: Float[Array, "slots candidates width"]
    bias: Float[Array, "slots candidates"]

    def likeliest(self, states: Float[Array, "slots beam width"], k: int) -> Likeliest:
        """By a softmax over each slot's candidates."""
        logits = einsum("sbw,scw->sbc", states, self.vectors, self.vectors.dtype)
        logits += jnp.where(self.candidates == NONE, MASKED, self.bias)[:, None]
        log_probs, chosen = likeliest(logits, k, np.zeros(logits.shape[-1], bool))
        tokens = jnp.take_along_axis(self.candidates[:, None], chosen, axis=-1)
        return jnp.where(tokens == NONE, -jnp.inf, log_probs), jnp.maximum(tokens, 0)
