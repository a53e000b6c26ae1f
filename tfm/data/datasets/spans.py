"""BERT's examples, each a run of whole sentences from one passage, and the rows that they are packed in."""

import json
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.packing import write_plan
from tfm.data.datasets.store import Sequences, SequenceWriter, cached
from tfm.runtime.paths import Path

PASSAGES_AT_ONCE = 256


class Examples:
    """A line of `spans` is an example's first sentence, the one past its last, its passage's first, and its document.

    `offsets` says where each sentence starts among the corpus's tokens; one that is too long counts as several. With
    `pairs`, an example of several sentences has room for a second [SEP]. `starts` are the first documents of corpora
    that share no row.
    """

    def __init__(self, corpus: Corpus, length: int, pairs: bool, starts: Sequence[int] = (0,)) -> None:
        self.corpus, self.length, self.pairs, self.per_row = corpus, length, pairs, most_per_row(length)
        key = [*corpus.key, length, pairs, starts]
        folder = cached(corpus.cache, "spans", key, lambda folder: _build(folder, corpus, length, pairs, starts))
        self.offsets, self.spans = _tables(folder)
        self.plan = Sequences(folder / "plan")
        statistics = json.loads((folder / "facts.json").read_text())
        self.paired = statistics["paired"]  # the examples with two sentences or more
        self.first_rows = statistics["first_rows"]
        self._openings = np.asarray(np.memmap(folder / "openings", np.uint8, "r"))  # a bit for each token

    def opens_sentence(self, tokens: np.ndarray) -> np.ndarray:
        """Whether each of these places among the corpus's tokens is one of `offsets`."""
        return (self._openings.take(tokens >> 3, mode="clip") >> (tokens & 7).astype(np.uint8) & 1).astype(bool)


def most_per_row(length: int) -> int:
    return max(1, length // 8)


def _tables(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.asarray(np.memmap(folder / "parts.offsets", "<i8", "r"))
    return offsets, Sequences(folder / "spans").values.reshape(-1, 4)


def _build(folder: Path, corpus: Corpus, length: int, pairs: bool, starts: Sequence[int]) -> None:
    capacity, written, paired = length - 2 - pairs, 0, 0
    with SequenceWriter(folder / "parts") as parts, SequenceWriter(folder / "spans") as spans:
        for start in range(0, len(corpus.passages), PASSAGES_AT_ONCE):
            all_sizes, lines = [], []
            for first, end, document in corpus.passages[start : start + PASSAGES_AT_ONCE].tolist():
                sizes = np.diff(corpus.sentences.offsets[first : end + 1]).tolist()
                if not 0 < min(sizes) <= max(sizes) <= capacity:
                    sizes = [part for size in sizes for part in _cut(size, capacity)]
                lines += [[written + a, written + b, written, document] for a, b in _example_bounds(sizes, capacity)]
                all_sizes += sizes
                written += len(sizes)
            parts.add(np.zeros(0), all_sizes)
            spans.extend(lines)
            paired += sum(end - first > 1 for first, end, *_ in lines)
    offsets, table = _tables(folder)
    openings = np.memmap(folder / "openings", np.uint8, "w+", shape=int(offsets[-1]) // 8 + 1)
    for some in np.array_split(offsets, len(offsets) // 2**20 + 1):
        np.bitwise_or.at(openings, some >> 3, (1 << (some & 7)).astype(np.uint8))
    openings.flush()

    def needs(examples: np.ndarray) -> np.ndarray:
        """Each takes one of the row's places for a segment, and its tokens."""
        first, end = table[examples, :2].T
        return np.stack([np.ones_like(first), offsets[end] - offsets[first] + 2 + pairs * (end - first > 1)], axis=1)

    firsts = [bisect_left(table[:, 3], document) for document in starts]
    first_rows = write_plan(folder / "plan", len(table), needs, (most_per_row(length), length), firsts)
    (folder / "facts.json").write_text(json.dumps({"paired": paired, "first_rows": first_rows}))


def _cut(size: int, capacity: int) -> list[int]:
    """A sentence that no example has room for goes in as parts, two of which make an example."""
    part = capacity if size <= capacity else max(1, capacity // 2)
    return [min(part, size - start) for start in range(0, size, part)]


def _example_bounds(lengths: list[int], capacity: int) -> list[tuple[int, int]]:
    bounds, first, used = [], 0, 0
    for number, length in enumerate(lengths):
        if used + length > capacity:
            bounds.append((first, number))
            first, used = number, 0
        used += length
    return [*bounds, (first, len(lengths))] if lengths else []
