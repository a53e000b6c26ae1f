"""What word vectors learn from: windows of running text, and the counts of words that stand near each other."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from tfm.data.datasets.batches import EMPTY_ROW, spread
from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.random_stream import RandomStream
from tfm.data.datasets.store import cached
from tfm.data.datasets.streams import StreamRows
from tfm.errors import UserError
from tfm.runtime.paths import Path

ROW_WORDS, NOISE_WORDS = 64, 32
ROW_CELLS = 256
COUNTED_AT_ONCE = 2**20
CELL = np.dtype([("words", "<i4"), ("contexts", "<i4"), ("counts", "<f4")])


class ContextBatch(NamedTuple):
    """Each row's words that subsampling has kept, moved up together."""

    ids: Int[np.ndarray, "batch length"]
    lines: Int[np.ndarray, "batch length"]  # 0 where there is no word
    reach: Int[np.ndarray, "batch length"]  # how far each word's window goes
    noise: Int[np.ndarray, "batch samples"]


class ContextRows:
    """word2vec's draws (Mikolov et al. 2013, sections 2.2 and 2.3), from the training text's `counts`."""

    def __init__(self, corpus: Corpus, counts: np.ndarray, window: int, subsample: float, most: int | None = None):
        self.stream, self._window = StreamRows(corpus, "lines", (0, 0), ROW_WORDS, most), window
        self.row_tokens, self.tokens = ROW_WORDS, len(corpus.tokens)
        counts = np.r_[0, counts[1:]]
        rarity = subsample * counts.sum() / np.maximum(counts, 1)
        self._kept = (np.sqrt(rarity) + rarity if subsample else 1) * (np.arange(len(counts)) > 0)
        self._noise = np.cumsum(counts**0.75)

    def __len__(self) -> int:
        return len(self.stream)

    def batch(self, rows: np.ndarray, seeds: np.ndarray) -> ContextBatch:
        tokens, stream = self.stream.batch(rows, seeds).tokens, RandomStream(seeds, np.zeros(len(seeds), int))
        kept = stream.uniform("keep", ROW_WORDS) < self._kept[tokens.ids]
        order = np.argsort(~kept, axis=1, kind="stable")
        ids, lines = (np.take_along_axis(x * kept, order, 1) for x in (tokens.ids, tokens.segment_ids))
        noise = np.searchsorted(self._noise, stream.uniform("noise", NOISE_WORDS) * self._noise[-1], "right")
        reach = 1 + stream.below("reach", self._window, ROW_WORDS)
        return ContextBatch(ids, lines, reach.astype(np.int32), noise.astype(np.int32))


class CellBatch(NamedTuple):
    words: Int[np.ndarray, "batch cells"]
    contexts: Int[np.ndarray, "batch cells"]
    counts: Float[np.ndarray, "batch cells"]  # 0 where there is no cell


class CellRows:
    """The cells of GloVe's matrix that are not 0, in a fixed random order."""

    def __init__(self, corpus: Corpus, window: int, most: int | None = None) -> None:
        folder = cached(corpus.cache, "cells", [*corpus.key, window], lambda to: _write_cells(to, corpus, window))
        self.cells = np.asarray(np.load(folder / "cells.npy", mmap_mode="r"))
        self.row_tokens, self.tokens, self._all = ROW_CELLS, len(self.cells), math.ceil(len(self.cells) / ROW_CELLS)
        self._count = min(self._all, most or self._all)

    def __len__(self) -> int:
        return self._count

    def batch(self, rows: np.ndarray, seeds: np.ndarray) -> CellBatch:
        indices = spread(rows, self._count, self._all)[:, None] * ROW_CELLS + np.arange(ROW_CELLS)
        valid = (rows != EMPTY_ROW)[:, None] & (indices < len(self.cells))
        cells = self.cells[indices * valid]
        return CellBatch(*(cells[name] * valid for name in CellBatch._fields))


def count_pairs(corpus: Corpus, window: int) -> sparse.coo_array:
    """Two words of a line add 1 / their distance, each way. Unknown words are left out before that is measured."""
    size, stream = len(corpus.counts), StreamRows(corpus, "lines", (0, 0), COUNTED_AT_ONCE)
    starts, total = corpus.starts("lines"), sparse.csr_array((size, size))
    ids = lines = np.zeros(0, np.int32)
    for row in range(len(stream)):
        tokens = stream.batch(np.array([row]), np.zeros(1, np.uint32)).tokens
        known, carried = tokens.ids > 0, min(window, len(ids))
        first_line = np.searchsorted(starts, row * COUNTED_AT_ONCE, "right")
        ids = np.r_[ids[len(ids) - carried :], tokens.ids[known]]
        lines = np.r_[lines[len(lines) - carried :], first_line + tokens.segment_ids[known]]
        parts = []
        for distance in range(1, window + 1):
            later = np.arange(max(carried, distance), len(ids))
            later = later[lines[later] == lines[later - distance]]
            pair = ids[later], ids[later - distance]
            parts.append((np.full(len(later), 1 / distance), np.minimum(*pair), np.maximum(*pair)))
        weights, *pairs = map(np.concatenate, zip(*parts, strict=True))
        total += sparse.csr_array((weights, tuple(pairs)), (size, size))
    total = total.astype(np.float32)
    return (total + total.T).tocoo()


def _write_cells(folder: Path, corpus: Corpus, window: int) -> None:
    counts = count_pairs(corpus, window)
    if not counts.nnz:
        raise UserError("no two known words stand on one line of the text, or of its validation part; give more text")
    cells, order = np.empty(counts.nnz, CELL), np.random.default_rng(0).permutation(counts.nnz)
    for name, values in zip(CellBatch._fields, (counts.row, counts.col, counts.data), strict=True):
        cells[name] = values[order]
    np.save(folder / "cells.npy", cells)
