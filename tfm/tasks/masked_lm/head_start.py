"""First weights that spare a small BERT the slowest part of its learning. They change nothing in its architecture."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from tfm.data.datasets.counted_vectors import TokenVectors
from tfm.models.bert import BertConfig
from tfm.runtime.devices import Params
from tfm.tasks.pretraining.first_heads import aim_at_like_tokens, has_stock, neighbour_heads, still_features

LENGTH, NOISE = 0.57, 0.3  # of a token's first vector, and the random share that is added to it
MATCH_SCORE = 6  # of a token with a copy of itself


def with_head_start(params: Params, config: BertConfig, vectors: TokenVectors) -> Params:
    """Tokens start at their counted `vectors`, and masked LM's head starts by guessing tokens like the state.

    The heads that do not look at neighbours look for tokens like their own.
    """
    weights = jax.tree.map(jnp.asarray, params["params"])  # a copy, to write in
    drawn = weights["embedding"]["table"] / weights["embedding"]["table"].std()
    noise = np.where(vectors.any(axis=1, keepdims=True), NOISE, 1) * drawn
    weights["embedding"]["table"] = LENGTH / math.sqrt(config.width) * (vectors + noise)
    weights["masked_lm"]["transform"]["kernel"] += jnp.eye(config.width)

    rng = np.random.default_rng(0)
    for number in range(config.layers):
        block = weights["encoder"].get(f"layer_{number}")
        if has_stock(block, "self_attention"):
            features = still_features(config.of_block(number))
            aim_at_like_tokens(block["self_attention"], ~neighbour_heads(config.heads), features, MATCH_SCORE, rng)
    return {"params": weights}
