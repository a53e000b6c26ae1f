"""First weights that spare a small BERT the slowest part of its learning. They change nothing in its architecture."""

import math

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float

from tfm.models.bert import BertConfig
from tfm.runtime.devices import Params
from tfm.tasks.masked_lm.neighbours import neighbour_heads, quick_pairs

LENGTH, NOISE = 0.57, 0.3  # of a token's first vector, and the random share that is added to it
MATCH_SCORE = 6  # of a token with a copy of itself
COPY_GAIN = 0.5  # of what a head passes on


def with_head_start(params: Params, config: BertConfig, vectors: Float[np.ndarray, "vocab width"]) -> Params:
    """Tokens start at their counted `vectors`, and masked LM's head starts by guessing tokens like the state."""
    weights = flatten_dict(params["params"], sep="/")
    drawn = weights["embedding/table"] / weights["embedding/table"].std()
    noise = np.where(vectors.any(axis=1, keepdims=True), NOISE, 1) * drawn
    weights["embedding/table"] = LENGTH / math.sqrt(config.width) * (vectors + noise)
    weights["masked_lm/transform/kernel"] += jnp.eye(config.width)

    rng = np.random.default_rng(0)
    for n in range(config.layers):
        for name, (chosen, kernel) in _matching_heads(config, rng).items():
            path = f"encoder/layer_{n}/self_attention/{name}/kernel"
            if path in weights:  # a user's block may have none
                weights[path] = jnp.where(chosen, kernel, weights[path])
    return {"params": unflatten_dict(weights, sep="/")}


def _matching_heads(config: BertConfig, rng: np.random.Generator) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each projection, which of its weights to set, and to what.

    The heads that do not look at neighbours look for tokens like their own, and pass on what they find. That is,
    queries equal keys, and the output undoes the values (Trockman and Kolter 2023).
    """
    is_free = np.repeat(~neighbour_heads(config.heads), config.head_width)
    is_slow = np.ones(config.head_width, bool)
    if config.positions == "rope":  # which turns the quick features too far for two copies of a token to line up
        is_slow = ~np.repeat(quick_pairs(config.head_width), 2)
    matches = is_free & np.tile(is_slow, config.heads)

    (keys, values), _ = np.linalg.qr(rng.standard_normal((2, config.width, config.width), np.float32))
    keys *= math.sqrt(MATCH_SCORE * math.sqrt(config.head_width) / max(1, is_slow.sum()))
    values *= math.sqrt(COPY_GAIN)
    return {
        "query": (matches, keys),
        "key": (matches, keys),
        "value": (is_free, values),
        "output": (is_free[:, None], values.T),
    }
