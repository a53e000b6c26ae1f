"""How often a search by cosine finds the right text."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

Vectors = Float[np.ndarray, "texts features"]
MOST_COSINES = 2**24  # at once


class Hit(NamedTuple):
    rank: int  # of the right text, from 1
    first: int  # the candidate with the highest cosine
    cosine: float  # of that one
    loss: float  # the cross-entropy of the right text


def unit_rows(vectors: Vectors) -> Vectors:
    """A row of zeros stays so."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def search(
    queries: Vectors, candidates: Vectors, right: Sequence[int], also_right: Sequence[Collection[int]], scale: float
) -> Iterator[Hit]:
    """A tie goes against the `right` candidate, and a candidate that is `also_right` for a query does not."""
    queries, candidates = unit_rows(queries), unit_rows(candidates)
    step = max(1, MOST_COSINES // len(candidates))
    for start in range(0, len(queries), step):
        for number, cosines in enumerate(queries[start : start + step] @ candidates.T, start):
            wanted, first = cosines[right[number]], int(cosines.argmax())
            wrong = np.delete(cosines, list(also_right[number]))
            loss = logsumexp(scale * np.append(wrong, wanted)) - scale * wanted
            yield Hit(1 + int(np.sum(~(wrong < wanted))), first, float(cosines[first]), float(loss))


def retrieval_scores(ranks: Sequence[int]) -> dict[str, float]:
    found = np.array(ranks)
    means = {"recall_at_1": found == 1, "recall_at_10": found <= 10, "mrr": 1 / found}
    return {name: 100 * float(values.mean()) for name, values in means.items()}
