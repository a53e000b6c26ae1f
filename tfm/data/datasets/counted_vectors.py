"""A vector for each token from counts of its neighbours, with no training (Levy and Goldberg 2014).

Tokens that keep the same company get like vectors, which a model would otherwise spend its first thousands of steps on.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from tfm.data.datasets.alignment import translation_table
from tfm.data.datasets.batches import spread
from tfm.data.datasets.bitext import PairRows
from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.store import Sequences, cached
from tfm.runtime.paths import Path

MOST_TOKENS, STRETCH = 2**22, 2**10  # a larger corpus is sampled, in stretches that are evenly spread over it
FARTHER, FARTHER_WEIGHT = (2, 3, 4), 0.5  # the distances that are counted together, past the adjacent tokens
PRIOR_COUNT = 5  # makes a rare token's few neighbours count for less
CONTEXT_POWER = 0.75  # and so does this for a rare neighbour
ITERATIONS, SPARE_DIRECTIONS = 3, 10  # of the randomised SVD (Halko et al. 2011)
NOISE, TRANSLATION_WEIGHT = 0.3, 1.5  # in a vector that two languages share, beside its own counts
TokenVectors = Float[np.ndarray, "vocab width"]


def counted_vectors(corpus: Corpus, width: int) -> TokenVectors:
    """Each has features of variance 1, or is all zeros if its token was not met."""
    key, size = [*corpus.key, width], len(corpus.counts)
    return _kept(corpus.cache, key, lambda: vectors_of(_sample(corpus.tokens, MOST_TOKENS), size, width))


def bilingual_vectors(rows: PairRows, vocab_size: int, width: int) -> TokenVectors:
    return _kept(rows.cache, [*rows.key, width], lambda: shared_vectors(rows.sources, rows.targets, vocab_size, width))


def shared_vectors(sources: Sequences, targets: Sequences, vocab_size: int, width: int) -> TokenVectors:
    """For two languages: each piece's own vector, plus those of its translations. All have features of variance 1."""
    samples = [_sample(side.values, MOST_TOKENS // 2).reshape(1, -1) for side in (sources, targets)]
    counted = vectors_of(np.hstack(samples), vocab_size, width)
    # Translations share this too, which tells each pair of them from the pairs that keep the same company.
    noise = np.random.default_rng(0).standard_normal(counted.shape, np.float32)
    own = _standardised(counted + NOISE * noise)
    translations = translation_table(sources, targets, vocab_size) @ own
    return _standardised(own + TRANSLATION_WEIGHT * translations).astype(np.float32)


def vectors_of(stretches: Int[np.ndarray, "stretches length"], vocab_size: int, width: int) -> TokenVectors:
    after = _count(stretches, (1,), vocab_size)
    farther = _count(stretches, FARTHER, vocab_size)
    contexts = _association(after), _association(after.T), FARTHER_WEIGHT * _association(farther + farther.T)
    matrix = sparse.hstack(contexts, format="csr", dtype=np.float32)
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    is_met = lengths > 0
    vectors = np.zeros((vocab_size, width), np.float32)
    if is_met.sum() > 1:
        found = _reduced(sparse.diags_array(1 / lengths[is_met]) @ matrix[is_met], width)
        vectors[is_met] = _standardised(found - found.mean(axis=0))
    return vectors


def _kept(cache: Path, key: list[Any], count: Callable[[], TokenVectors]) -> TokenVectors:
    """In the cache, from where all the processes of a run then read the very same numbers."""
    return np.load(cached(cache, "vectors", key, lambda to: np.save(to / "vectors.npy", count())) / "vectors.npy")


def _standardised(vectors: TokenVectors) -> TokenVectors:
    return vectors / np.sqrt(np.square(vectors).mean(axis=1, keepdims=True) + 1e-12)


def _sample(tokens: Int[np.ndarray, " tokens"], most: int) -> Int[np.ndarray, "stretches length"]:
    if len(tokens) <= most:
        return tokens[None]
    count = most // STRETCH
    return tokens[spread(np.arange(count), count, len(tokens))[:, None] + np.arange(STRETCH)]


def _count(stretches: np.ndarray, distances: tuple[int, ...], size: int) -> sparse.csr_array:
    """How often the token of each column comes after the token of each row, at one of these distances."""
    counts = sparse.csr_array((size, size), dtype=np.float32)
    for distance in distances:
        earlier, later = stretches[:, :-distance].astype(np.int64), stretches[:, distance:]
        cells, times = np.unique(earlier * size + later, return_counts=True)  # SciPy is slower to sum the repeats
        counts += sparse.csr_array((times.astype(np.float32), np.divmod(cells, size)), (size, size))
    return counts


def _association(counts: sparse.csr_array) -> sparse.csr_array:
    """log(1 + observed / expected): pointwise mutual information, which stays 0 for a pair that was not seen."""
    cells = counts.tocoo()
    tokens, contexts = counts.sum(axis=1) + PRIOR_COUNT, counts.sum(axis=0) ** CONTEXT_POWER
    expected = tokens[cells.row] * contexts[cells.col] / contexts.sum()
    return sparse.csr_array((np.log1p(cells.data / expected), cells.coords), counts.shape)


def _reduced(matrix: sparse.csr_array, width: int) -> TokenVectors:
    """U √S of the truncated SVD, turned so that every feature has a like share of it."""
    noise = np.random.default_rng(0).standard_normal((matrix.shape[0], width + SPARE_DIRECTIONS), np.float32)
    basis = noise
    for _ in range(ITERATIONS):
        basis, _ = np.linalg.qr(matrix @ (matrix.T @ basis))
    projected = matrix.T @ basis
    directions, squares, _ = np.linalg.svd(projected.T @ projected, hermitian=True)
    singular = basis @ directions[:, :width]
    # The turn is taken from U itself, so that the result does not depend on the signs that a host's LAPACK gives U.
    left, _, right = np.linalg.svd(singular.T @ noise[:, :width], full_matrices=False)
    return singular * squares[:width] ** 0.25 @ left @ right
