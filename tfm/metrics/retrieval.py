"""How often a search among vectors finds the right text."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # imports each of its parts when that is first used
from jaxtyping import Float

Vectors = Float[np.ndarray, "texts features"]
MOST_SIMILARITIES = 2**24  # at once
# Of each query to each candidate, by sentence-transformers' names. The cosine takes vectors of length 1.
SIMILARITIES: dict[str, Callable[[Vectors, Vectors], np.ndarray]] = {
    "cosine": np.inner,
    "dot": np.inner,
    "euclidean": lambda queries, candidates: -scipy.spatial.distance.cdist(queries, candidates, "euclidean"),
    "manhattan": lambda queries, candidates: -scipy.spatial.distance.cdist(queries, candidates, "cityblock"),
}


class Hit(NamedTuple):
    rank: int  # of the right text, from 1
    first: int  # the most similar candidate
    similarity: float  # of that one
    loss: float  # the cross-entropy of the right text


def unit_rows(vectors: Vectors) -> Vectors:
    """A row of zeros stays so."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def search(
    queries: Vectors,
    candidates: Vectors,
    right: Sequence[int],
    also_right: Sequence[Collection[int]],
    scale: float,
    similarity: str = "dot",
) -> Iterator[Hit]:
    """A tie goes against the `right` candidate, and a candidate that is `also_right` for a query does not."""
    step = max(1, MOST_SIMILARITIES // len(candidates))
    for start in range(0, len(queries), step):
        for number, scores in enumerate(SIMILARITIES[similarity](queries[start : start + step], candidates), start):
            wanted, first = scores[right[number]], int(scores.argmax())
            wrong = np.delete(scores, list(also_right[number]))
            loss = scipy.special.logsumexp(scale * np.append(wrong, wanted)) - scale * wanted
            yield Hit(1 + int(np.sum(~(wrong < wanted))), first, float(scores[first]), float(loss))


def retrieval_scores(ranks: Sequence[int]) -> dict[str, float]:
    found = np.array(ranks)
    means = {"recall_at_1": found == 1, "recall_at_10": found <= 10, "mrr": 1 / found}
    return {name: 100 * float(values.mean()) for name, values in means.items()}
