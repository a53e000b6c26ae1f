"""First weights under which a translator is near to going word by word. They change nothing in its architecture."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from tfm.data.datasets.counted_vectors import TokenVectors
from tfm.models.seq2seq import Seq2SeqConfig
from tfm.runtime.devices import Params
from tfm.tasks.pretraining.first_heads import aim_at_like_tokens, aim_at_neighbours, can_aim_at_neighbours, sublayers

LENGTH = 0.7  # of a piece's first vector
QUIET = 0.3  # what is left of the random weights, which would drown the rest
MATCH_SCORE = 3  # of a target piece with its translation in the source


def with_head_start(params: Params, config: Seq2SeqConfig, vectors: TokenVectors) -> Params:
    """A piece starts near its translations, so cross-attention that copies a source piece makes those likely."""
    weights = jax.tree.map(jnp.asarray, params["params"])  # a copy, to write in
    weights["embedding"]["table"] = jnp.asarray(LENGTH / math.sqrt(config.width) * vectors)

    for stack in "encoder", "decoder":
        for feed_forward in sublayers(weights[stack], "feed_forward"):
            feed_forward["contract"]["kernel"] *= QUIET
        for attention in sublayers(weights[stack], "self_attention"):
            attention["output"]["kernel"] *= QUIET
            if can_aim_at_neighbours(config):
                attention["query"]["kernel"] *= QUIET
                attention["key"]["kernel"] *= QUIET
                aim_at_neighbours(attention, config, causal=stack == "decoder")

    rng = np.random.default_rng(0)
    for attention in sublayers(weights["decoder"], "cross_attention"):
        aim_at_like_tokens(attention, np.ones(config.heads, bool), np.ones(config.head_width, bool), MATCH_SCORE, rng)
    return {"params": weights}
