"""First weights under which, with RoPE, half the heads look at the tokens 1, -1, 2, -2, ... places away."""

import numpy as np
from jaxtyping import Bool, Float

SLOWEST = 0.05  # radians a position. Features that turn more slowly are left to match on content
SCORE = 9  # that the biases alone give the wanted neighbour


def neighbour_biases(heads: int, head_width: int) -> tuple[Float[np.ndarray, " width"], Float[np.ndarray, " width"]]:
    """Of the queries and the keys. A query's is its key's turned by the head's offset, so they line up there.

    A pair of features is written as one complex number.
    """
    head = np.arange(heads)[:, None]
    offsets = (head // 2 + 1) * (-1) ** head
    quick = quick_pairs(head_width)
    keys = np.sqrt(SCORE * np.sqrt(head_width) / quick.sum()) * quick * neighbour_heads(heads)[:, None] + 0j
    queries = keys * np.exp(1j * offsets * _speeds(head_width))
    return queries.view(float).ravel().astype(np.float32), keys.view(float).ravel().astype(np.float32)


def neighbour_heads(heads: int) -> Bool[np.ndarray, " heads"]:
    return np.arange(heads) < (heads + 1) // 2


def quick_pairs(head_width: int) -> Bool[np.ndarray, " pairs"]:
    return _speeds(head_width) > SLOWEST


def _speeds(head_width: int) -> Float[np.ndarray, " pairs"]:
    return 10000 ** (-np.arange(0, head_width, 2) / head_width)
