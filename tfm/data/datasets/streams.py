"""Rows that are consecutive stretches of a corpus, with no padding between its documents or sentences."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt32

from tfm.data.datasets.batches import EMPTY_ROW, spread
from tfm.data.datasets.corpus import MARKERS, Corpus, Unit
from tfm.tokens import Tokens

NO_TOKEN = -1


class StreamBatch(NamedTuple):
    """A token's neighbours are those in its own unit, even where the row ends; past that, `NO_TOKEN`."""

    tokens: Tokens
    following: Int[np.ndarray, "batch length"]
    preceding: Int[np.ndarray, "batch length"]
    seeds: UInt32[np.ndarray, " batch"]


class StreamRows:
    """Each unit is a segment, between its two `markers`. One that a row's end cuts goes on in the next row.

    With `most`, only that many rows, evenly spread over the text.
    """

    def __init__(self, corpus: Corpus, unit: Unit, markers: Any, length: int, most: int | None = None) -> None:
        self.corpus, self.row_tokens, self._starts = corpus, length, corpus.starts(unit)
        self.markers, self.units = np.array(markers, np.int32), len(self._starts) - 1
        self._all = math.ceil(self._starts[-1] / length)
        self._count = min(self._all, most or self._all)
        self.tokens = len(corpus.tokens) + self.units  # one marker of each unit is predicted too

    def __len__(self) -> int:
        return self._count

    def first_rows(self, documents: Sequence[int]) -> list[int]:
        """The row that starts nearest to each of these documents, and then the count of all rows."""
        passages, rows = self.corpus.passages, []
        for document in documents:
            passage = bisect_left(passages[:, 2], document)
            token = self.corpus.sentences.offsets[passages[passage, 0] if passage < len(passages) else -1]
            unit = bisect_left(range(self.units), token, key=lambda n: self._starts[n] - MARKERS * n)
            rows.append(self._all if unit == self.units else round(int(self._starts[unit]) / self.row_tokens))
        return [*rows, self._all]

    def batch(self, rows: np.ndarray, seeds: np.ndarray) -> StreamBatch:
        starts, length = self._starts, self.row_tokens
        indices = spread(rows, self._count, self._all)[:, None] * length + np.arange(-1, length + 1)
        valid = (rows != EMPTY_ROW)[:, None] & (indices >= 0) & (indices < starts[-1])
        indices = np.where(valid, indices, 0)
        units = np.searchsorted(starts, indices, "right") - 1
        inside = indices - starts[units]
        opens, closes = inside == 0, indices == starts[units + 1] - 1
        tokens = self.corpus.tokens[np.where(opens | closes, 0, indices - MARKERS * units - 1)]
        tokens[opens], tokens[closes], tokens[~valid] = *self.markers, 0

        ids, row = tokens[..., 0] if tokens.ndim > 2 else tokens, np.s_[:, 1:-1]
        segments = (units[row] - units[:, 1:2] + 1) * valid[row]
        positions = np.minimum(inside[row], np.arange(length)) * valid[row]
        return StreamBatch(
            Tokens(tokens[row], segments.astype(np.int32), positions.astype(np.int32)),
            np.where((valid & ~closes)[row], ids[:, 2:], NO_TOKEN),
            np.where((valid & ~opens)[row], ids[:, :-2], NO_TOKEN),
            seeds,
        )
