"""First weights under which attention heads already do something useful: look at neighbours, or at like tokens."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from tfm.layers.config import TransformerConfig
from tfm.runtime.devices import Params

SLOWEST = 0.05  # radians a position. Features that turn more slowly are left to match on content
NEIGHBOUR_SCORE = 9  # that the biases alone give the wanted neighbour
COPY_GAIN = 0.5  # of what a matching head passes on


def sublayers(stack: Params, name: str) -> list[Params]:
    """The weights of that sublayer in each block where it is the stock one."""
    return [block[name] for block in stack.values() if has_stock(block, name)]


def has_stock(block: Params, sublayer: str) -> bool:
    """A user's own block may lack a sublayer, or have another module under its name."""
    parts = {"expand", "contract"} if sublayer == "feed_forward" else {"query", "key", "value", "output"}
    return isinstance(block, dict) and parts <= set(block.get(sublayer, ()))


def can_aim_at_neighbours(config: TransformerConfig) -> bool:
    return config.positions == "rope" and config.interleaved and config.biases


def aim_at_neighbours(attention: Params, config: TransformerConfig, causal: bool = False) -> None:
    """Half of the heads then look at the tokens 1, -1, 2, -2, ... places away, or if `causal`, -1, -2, ..."""
    biases = neighbour_biases(config.heads, config.head_width, causal, config.rope_base)
    for name, bias in zip(("query", "key"), biases, strict=True):
        attention[name]["bias"] = jnp.asarray(bias)


def aim_at_like_tokens(
    attention: Params,
    heads: Bool[np.ndarray, " heads"],
    features: Bool[np.ndarray, " head_width"],
    score: float,
    rng: np.random.Generator,
) -> None:
    """These `heads` then give a copy of their token this `score`, by these `features`, and pass on what they find.

    That is, queries equal keys, and the output undoes the values (Trockman and Kolter 2023).
    """
    width = len(heads) * len(features)
    (keys, values), _ = np.linalg.qr(rng.standard_normal((2, width, width), np.float32))
    keys *= math.sqrt(score * math.sqrt(len(features)) / max(1, features.sum()))
    values *= math.sqrt(COPY_GAIN)
    copies = np.repeat(heads, len(features))
    matches = copies & np.tile(features, len(heads))
    kernels = {
        "query": (matches, keys),
        "key": (matches, keys),
        "value": (copies, values),
        "output": (copies[:, None], values.T),
    }
    for name, (chosen, kernel) in kernels.items():
        attention[name]["kernel"] = jnp.where(chosen, kernel, attention[name]["kernel"])


def neighbour_biases(
    heads: int, head_width: int, causal: bool = False, base: float = 10_000
) -> tuple[Float[np.ndarray, " width"], Float[np.ndarray, " width"]]:
    """Of the queries and the keys. A query's is its key's turned by the head's offset, so they line up there.

    A pair of features is written as one complex number.
    """
    head = np.arange(heads)[:, None]
    offsets = -(head + 1) if causal else (head // 2 + 1) * (-1) ** head
    speeds = _speeds(head_width, base)
    quick = speeds > SLOWEST
    keys = np.sqrt(NEIGHBOUR_SCORE * np.sqrt(head_width) / quick.sum()) * quick * neighbour_heads(heads)[:, None] + 0j
    queries = keys * np.exp(1j * offsets * speeds)
    return queries.view(float).ravel().astype(np.float32), keys.view(float).ravel().astype(np.float32)


def neighbour_heads(heads: int) -> Bool[np.ndarray, " heads"]:
    return np.arange(heads) < (heads + 1) // 2


def still_features(config: TransformerConfig) -> Bool[np.ndarray, " head_width"]:
    """Those of a head in which two copies of a token line up wherever they stand. RoPE turns the others too far."""
    if config.positions != "rope":
        return np.ones(config.head_width, bool)
    slow = _speeds(config.head_width, config.rope_base) <= SLOWEST
    return np.repeat(slow, 2) if config.interleaved else np.tile(slow, 2)


def _speeds(head_width: int, base: float) -> Float[np.ndarray, " pairs"]:
    return base ** (-np.arange(0, head_width, 2) / head_width)
