"""Windows of tokens that fit a model, each with the places that a head reads, and packed rows of them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Int, Shaped, UInt32

from tfm.data.batches import EMPTY_ROW
from tfm.data.packing import plan_chunks, write_plan
from tfm.data.store import Sequences, cached
from tfm.runtime.paths import Path
from tfm.tokens import Tokens

SHORTEST_ROW = 64


class Encoding(Protocol):
    """A text's tokens, and the characters of each."""

    @property
    def ids(self) -> list[Any]: ...

    @property
    def offsets(self) -> list[tuple[int, int]]: ...


class Encoded(NamedTuple):
    ids: list[Any]
    offsets: list[tuple[int, int]]


class Frame(NamedTuple):
    """One or two texts among a model's special tokens."""

    ids: list[Any]
    type_ids: list[int]
    starts: list[int]  # of each text
    summary: int  # the place whose state stands for the whole

    @classmethod
    def around(cls, texts: Sequence[Sequence[Any]], start: Any, between: Any, end: Any) -> "Frame":
        """None leaves a special token out."""
        ids, starts = [] if start is None else [start], []
        type_ids = [0] * len(ids)
        for type_id, text in enumerate(texts):
            starts.append(len(ids))
            after = between if type_id < len(texts) - 1 else end
            ids += [*text] if after is None else [*text, after]
            type_ids += [type_id] * (len(ids) - len(type_ids))
        return cls(ids, type_ids, starts, summary=0)


class FramingTokenizer(Protocol):
    """What fine-tuning and features need of a backbone's tokenizer. A token is an id, or a tuple of numbers."""

    unknown_id: Any
    reads_ahead: bool  # whether the model's state at a token knows the tokens after it

    def encode_corpus(self, texts: Sequence[str]) -> Sequence[Encoding]: ...

    def encode_words(self, words: Sequence[str]) -> Sequence[Encoding]: ...

    def frame(self, *texts: Sequence[Any]) -> Frame: ...


class Window(NamedTuple):
    """Frames that share a row, so that a loss can compare them. Each is a segment, and `places` count through all."""

    frames: Sequence[Frame]
    places: Sequence[int] | np.ndarray
    targets: Sequence[Any] | np.ndarray = ()  # one for each place, in training

    @classmethod
    def of_summaries(cls, frames: Sequence[Frame], targets: Sequence[Any] = ()) -> "Window":
        starts = accumulate((len(frame.ids) for frame in frames), initial=0)
        return cls(frames, [start + frame.summary for start, frame in zip(starts, frames, strict=False)], targets)

    @property
    def ids(self) -> list[Any]:
        return [id for frame in self.frames for id in frame.ids]


def room(tokenizer: FramingTokenizer, length: int, texts: int = 1) -> int:
    """The tokens of text that a window of `length` holds."""
    return length - len(tokenizer.frame(*[[]] * texts).ids)


def sliding(count: int, size: int, overlap: int) -> list[range]:
    """Ranges of at most `size` that cover `count` tokens. They overlap by half their size at most."""
    overlap = min(overlap, size // 2)
    return [range(start, min(start + size, count)) for start in range(0, max(1, count - overlap), size - overlap)]


def centred_windows(
    tokenizer: FramingTokenizer, ids: list[int], places: list[int], length: int, targets: Sequence[Any] = ()
) -> list[Window]:
    """Windows over a text of any length. Each of `places` is read once, in order, where it has the most context."""
    size = room(tokenizer, length)
    spans = sliding(len(ids), size, size // 2)
    borders = [(later.start + earlier.stop) // 2 for earlier, later in zip(spans, spans[1:], strict=False)]
    cuts = [0, *np.searchsorted(places, borders).tolist(), len(places)] if borders else [0, len(places)]
    windows = []
    for span, first, end in zip(spans, cuts, cuts[1:], strict=False):
        if first < end:
            frame = tokenizer.frame(ids[span.start : span.stop])
            shift = frame.starts[0] - span.start
            windows.append(Window([frame], [place + shift for place in places[first:end]], targets[first:end]))
    return windows


class WindowBatch(NamedTuple):
    tokens: Tokens
    type_ids: Int[np.ndarray, "batch length"]
    places: Int[np.ndarray, "batch most"]
    targets: Shaped[np.ndarray, "batch most ..."]
    real: Bool[np.ndarray, "batch most"]
    seeds: UInt32[np.ndarray, " batch"]


class WindowRows:
    """Packed windows. With a `cache`, for training, rows are as tight as can be; without, they come in few shapes."""

    def __init__(self, windows: Sequence[Window], cache: Path | None = None) -> None:
        self.windows = windows
        sizes = np.array([[len(window.ids)] for window in windows])
        self.tokens, self.row_tokens = int(sizes.sum()), _rounded(max(SHORTEST_ROW, sizes.max()), tight=bool(cache))
        job = len(windows), sizes.__getitem__, [self.row_tokens]
        self.plan: Any
        if cache:
            key = [sizes.ravel().tolist(), self.row_tokens]
            self.plan = Sequences(cached(cache, "windows", key, lambda to: write_plan(to / "plan", *job)) / "plan")
        else:
            self.plan = [row for rows in plan_chunks(*job) for row in rows]
        counts = np.array([len(window.places) for window in windows])
        self._most = _rounded(max(counts[self.plan[row]].sum() for row in range(len(self))), tight=bool(cache))
        self._target = np.array(windows[0].targets[0] if len(windows[0].targets) else 0)

    def __len__(self) -> int:
        return len(self.plan)

    def batch(self, rows: np.ndarray, seeds: np.ndarray) -> WindowBatch:
        members = [[] if row == EMPTY_ROW else [self.windows[i] for i in self.plan[row]] for row in rows]
        tokens = Tokens.pack(
            [[frame.ids for window in row for frame in window.frames] for row in members], self.row_tokens
        )
        if not any(members):  # with no token to go by, `pack` cannot know that an id is a spelling
            tokens = tokens._replace(ids=np.zeros(tokens.ids.shape + np.shape(self.windows[0].ids[0]), np.int32))
        shape, dtype = (len(rows), self._most), np.float32 if self._target.dtype.kind == "f" else np.int32
        places, targets = np.zeros(shape, np.int32), np.zeros(shape + self._target.shape, dtype)
        batch = WindowBatch(tokens, np.zeros_like(tokens.positions), places, targets, np.zeros(shape, bool), seeds)
        for slot, row in enumerate(members):
            at = used = 0
            for frames, read, wanted in row:
                type_ids = [type_id for frame in frames for type_id in frame.type_ids]
                batch.type_ids[slot, at : at + len(type_ids)] = type_ids
                part = slot, slice(used, used + len(read))
                places[part], batch.real[part] = np.add(read, at), True
                if len(wanted):
                    targets[part] = wanted
                at, used = at + len(type_ids), used + len(read)
        return batch

    def unpack(self, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """From an output at each place of each row, the outputs of each window."""
        found: dict[int, np.ndarray] = {}
        for row in range(len(self)):
            ends = np.cumsum([len(self.windows[i].places) for i in self.plan[row]])
            found.update(zip(self.plan[row], np.split(outputs[row], ends), strict=False))
        return [found[i] for i in range(len(self.windows))]


def power_of_two(least: float) -> int:
    return 1 << (max(1, int(np.ceil(least))) - 1).bit_length()


def _rounded(least: int, tight: bool) -> int:
    return int(-(-least // 8) * 8) if tight else power_of_two(max(8, least))
