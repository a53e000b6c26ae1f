"""How often a search among vectors finds the right text."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # imports each of its parts when that is first used
from jaxtyping import Float

Vectors = Float[np.ndarray, "texts features"]
MOST_SIMILARITIES = 2**24  # at once
SHALLOW, DEEP = 10, 100  # the ranks that the scores of a ranking reach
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


def ranking_scores(ranking: Sequence[str], grades: Mapping[str, float]) -> dict[str, float]:
    """Of one query's documents, best first, as trec_eval has them. A query with no match scores 0."""
    gains = np.array([max(0, grades.get(document, 0)) for document in ranking[:DEEP]])
    ideal = np.array(sorted((grade for grade in grades.values() if grade > 0), reverse=True))
    ranks = 1 + np.flatnonzero(gains)
    scores = {
        f"ndcg_at_{SHALLOW}": _discounted(gains) / _discounted(ideal) if len(ideal) else 0,
        f"recall_at_{DEEP}": len(ranks) / max(1, len(ideal)),
        f"mrr_at_{SHALLOW}": 1 / ranks[0] if len(ranks) and ranks[0] <= SHALLOW else 0,
    }
    return {name: 100 * float(score) for name, score in scores.items()}


def _discounted(gains: np.ndarray) -> float:
    gains = gains[:SHALLOW]
    return float(np.sum(gains / np.log2(np.arange(len(gains)) + 2)))
