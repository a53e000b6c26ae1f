"""Windows of tokens that fit a model, each with the indices that a head reads, and packed rows of them."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Shaped, UInt32

from tfm.data.datasets.batches import EMPTY_ROW
from tfm.data.datasets.packing import plan_chunks, write_plan
from tfm.data.datasets.store import Sequences, cached
from tfm.data.tokenizers.protocol import BackboneTokenizer, Segment
from tfm.runtime.paths import Path
from tfm.tokens import Tokens

SHORTEST_ROW = 64


class Window(NamedTuple):
    """Segments that share a row, so that a loss can compare them. `indices` count through all of them."""

    segments: Sequence[Segment]
    indices: Sequence[int] | np.ndarray
    targets: Sequence[Any] | np.ndarray = ()  # one for each place, in training

    @classmethod
    def of_summaries(cls, segments: Sequence[Segment], targets: Sequence[Any] = ()) -> "Window":
        starts = accumulate((len(segment.ids) for segment in segments), initial=0)
        indices = [start + segment.summary for start, segment in zip(starts, segments, strict=False)]
        return cls(segments, indices, targets)

    @property
    def ids(self) -> list[Any]:
        return [id for segment in self.segments for id in segment.ids]


def capacity(tokenizer: BackboneTokenizer, length: int, texts: int = 1) -> int:
    """The tokens of text that a window of `length` holds."""
    return length - len(tokenizer.add_special_tokens(*[[]] * texts).ids)


def sliding(count: int, size: int, overlap: int) -> list[range]:
    """Ranges of at most `size` that cover `count` tokens. They overlap by half their size at most."""
    overlap = min(overlap, size // 2)
    return [range(start, min(start + size, count)) for start in range(0, max(1, count - overlap), size - overlap)]


def centred_windows(
    tokenizer: BackboneTokenizer, ids: list[int], indices: list[int], length: int, targets: Sequence[Any] = ()
) -> list[Window]:
    """Windows over a text of any length. Each of `indices` is read once, in order, where it has the most context."""
    size = capacity(tokenizer, length)
    spans = sliding(len(ids), size, size // 2)
    borders = [(later.start + earlier.stop) // 2 for earlier, later in pairwise(spans)]
    cuts = [0, *np.searchsorted(indices, borders).tolist(), len(indices)] if borders else [0, len(indices)]
    windows = []
    for span, first, end in zip(spans, cuts, cuts[1:], strict=False):
        if first < end:
            segment = tokenizer.add_special_tokens(ids[span.start : span.stop])
            shift = segment.starts[0] - span.start
            windows.append(Window([segment], [place + shift for place in indices[first:end]], targets[first:end]))
    return windows


class WindowBatch(NamedTuple):
    tokens: Tokens
    type_ids: Int[np.ndarray, "batch length"]
    indices: Int[np.ndarray, "batch most"]
    targets: Shaped[np.ndarray, "batch most ..."]
    valid: Bool[np.ndarray, "batch most"]
    seeds: UInt32[np.ndarray, " batch"]


class RowShape(NamedTuple):
    tokens: int
    indices: int


class WindowRows:
    """Packed windows. With a `cache`, for training, rows are as tight as can be; without, they come in few shapes.

    With a `shape`, they have just that one.
    """

    def __init__(self, windows: Sequence[Window], cache: Path | None = None, shape: RowShape | None = None) -> None:
        self.windows = windows
        sizes = np.array([[len(window.ids)] for window in windows])
        self.tokens, self.row_tokens = int(sizes.sum()), _rounded(max(SHORTEST_ROW, sizes.max()), tight=bool(cache))
        counts = np.array([len(window.indices) for window in windows])
        job = len(windows), sizes.__getitem__, [self.row_tokens]
        if shape:
            self.row_tokens = shape.tokens
            job = len(windows), np.column_stack([counts, sizes]).__getitem__, [shape.indices, shape.tokens]
        self.plan: Any
        if cache:
            key = [sizes.ravel().tolist(), self.row_tokens]
            self.plan = Sequences(cached(cache, "windows", key, lambda to: write_plan(to / "plan", *job)) / "plan")
        else:
            self.plan = [row for rows in plan_chunks(*job) for row in rows]
        most = max(counts[self.plan[row]].sum() for row in range(len(self)))
        self._most = shape.indices if shape else _rounded(most, tight=bool(cache))
        self._target = np.array(windows[0].targets[0] if len(windows[0].targets) else 0)

    def __len__(self) -> int:
        return len(self.plan)

    def batch(self, rows: np.ndarray, seeds: np.ndarray) -> WindowBatch:
        members = [[] if row == EMPTY_ROW else [self.windows[i] for i in self.plan[row]] for row in rows]
        ids = [[segment.ids for window in row for segment in window.segments] for row in members]
        tokens = Tokens.pack(ids, self.row_tokens)
        if not any(members):  # with no token to go by, `pack` cannot know that an id is a spelling
            tokens = tokens._replace(ids=np.zeros(tokens.ids.shape + np.shape(self.windows[0].ids[0]), np.int32))
        shape, dtype = (len(rows), self._most), np.float32 if self._target.dtype.kind == "f" else np.int32
        indices, targets = np.zeros(shape, np.int32), np.zeros(shape + self._target.shape, dtype)
        batch = WindowBatch(tokens, np.zeros_like(tokens.positions), indices, targets, np.zeros(shape, bool), seeds)
        for slot, row in enumerate(members):
            at = used = 0
            for segments, read, wanted in row:
                type_ids = [type_id for segment in segments for type_id in segment.type_ids]
                batch.type_ids[slot, at : at + len(type_ids)] = type_ids
                part = slot, slice(used, used + len(read))
                indices[part], batch.valid[part] = np.add(read, at), True
                if len(wanted):
                    targets[part] = wanted
                at, used = at + len(type_ids), used + len(read)
        return batch

    def unpack(self, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """From an output at each place of each row, the outputs of each window."""
        found: dict[int, np.ndarray] = {}
        for row in range(len(self)):
            ends = np.cumsum([len(self.windows[i].indices) for i in self.plan[row]])
            found.update(zip(self.plan[row], np.split(outputs[row], ends), strict=False))
        return [found[i] for i in range(len(self.windows))]


def power_of_two(least: float) -> int:
    return 1 << (max(1, int(np.ceil(least))) - 1).bit_length()


def _rounded(least: int, tight: bool) -> int:
    return 8 * math.ceil(least / 8) if tight else power_of_two(max(8, least))
