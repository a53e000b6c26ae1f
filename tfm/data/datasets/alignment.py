"""Which pieces translate each other, counted from sentence pairs with no training.

It is IBM Model 1 (Brown et al. 1993) in both directions at once, where a link counts as far as the two agree (Liang et
al. 2006).
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from tfm.data.datasets.batches import spread
from tfm.data.datasets.store import Sequences, ranges

MOST_LINKS = 2**23  # possible ones, from each source token to each token of its target. More pairs are sampled
MOST_PAIRS = 2**17  # whose lengths are read, to size that sample
ITERATIONS = 4
PRIOR_COUNT = 0.1  # makes the links of a piece that was seen once or twice count for less


def translation_table(sources: Sequences, targets: Sequences, vocab_size: int) -> sparse.csr_array:
    """A row for each piece of either side, with the share of its links that go to each piece of the other."""
    source_indices, target_indices, links = _possible_links(sources, targets, vocab_size)
    kinds, kind_of_link = np.unique(links, return_inverse=True)
    source_pieces, target_pieces = np.divmod(kinds, vocab_size)

    counts = np.bincount(kind_of_link, _shares(1, target_indices) + _shares(1, source_indices))
    for _ in range(ITERATIONS - 1):
        forward = _shares(counts, source_pieces, PRIOR_COUNT)[kind_of_link]
        backward = _shares(counts, target_pieces, PRIOR_COUNT)[kind_of_link]
        counts = np.bincount(kind_of_link, _shares(forward, target_indices) * _shares(backward, source_indices))

    table = sparse.csr_array((counts, (source_pieces, target_pieces)), (vocab_size, vocab_size))
    table += table.T
    return sparse.diags_array(1 / (table.sum(axis=1) + PRIOR_COUNT)) @ table


def _shares(values: np.ndarray | int, groups: Int[np.ndarray, " n"], prior: float = 1e-30) -> Float[np.ndarray, " n"]:
    """Of each value in the sum of its group."""
    values = np.broadcast_to(values, groups.shape)
    return (values / (np.bincount(groups, values) + prior)[groups]).astype(np.float32)


def _possible_links(sources: Sequences, targets: Sequences, vocab_size: int) -> tuple[np.ndarray, ...]:
    """For each: a number for its source token, one for its target token, and its two pieces as one number."""
    pairs = _sample(sources, targets)
    source_ids, target_ids = (np.concatenate([side[pair] for pair in pairs]) for side in (sources, targets))
    target_lengths = targets.lengths(pairs)
    target_starts = np.cumsum(target_lengths) - target_lengths
    pair_of_source, _ = ranges(sources.lengths(pairs))
    source_indices, target_indices = ranges(target_lengths[pair_of_source])
    target_indices += target_starts[pair_of_source][source_indices]
    links = source_ids.astype(np.int64)[source_indices] * vocab_size + target_ids[target_indices]
    return source_indices, target_indices, links


def _sample(sources: Sequences, targets: Sequences) -> Int[np.ndarray, " pairs"]:
    count = min(len(sources), MOST_PAIRS)
    pairs = spread(np.arange(count), count, len(sources))
    links = np.sum(sources.lengths(pairs) * targets.lengths(pairs))
    kept = min(count, max(1, count * MOST_LINKS // links))
    return pairs[spread(np.arange(kept), kept, count)]
