"""BERT's pretraining examples and rows (Devlin et al. 2019, section 3.1). A row's seed decides its pairs and masks."""

import json
import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt32

from tfm.data.datasets.batches import EMPTY_ROW, spread
from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.packing import write_plan
from tfm.data.datasets.random_stream import RandomStream
from tfm.data.datasets.store import Sequences, SequenceWriter, cached, ranges
from tfm.data.tokenizers.protocol import EncoderTokenizer
from tfm.runtime.paths import Path
from tfm.tokens import Tokens

PASSAGES_AT_ONCE = 256
PAPER_RATE = 0.15
# Places tried in the search for a false continuation: so many at a time, so many times.
TRIES, ROUNDS = 32, 8


class Examples:
    """Runs of whole sentences, each from one passage, and the rows that they are packed in.

    A line of `spans` is an example's first sentence, the one past its last, its passage's first, and its document.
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


class Targets(NamedTuple):
    """Indices in each row, and the label at each. The arrays have a fixed width, and `valid` marks what is in use."""

    indices: Int[np.ndarray, "batch most"]
    labels: Int[np.ndarray, "batch most"]
    valid: Bool[np.ndarray, "batch most"]

    @classmethod
    def of(cls, rows: np.ndarray, indices: np.ndarray, labels: np.ndarray, shape: tuple[int, int]) -> "Targets":
        """From the row, the index and the label of each target, in the order of the rows."""
        valid = np.arange(shape[1]) < np.bincount(rows, minlength=shape[0])[:, None]
        return cls(_laid_out(indices, valid), _laid_out(labels, valid), valid)


def _laid_out(values: np.ndarray, filled: Bool[np.ndarray, "batch length"], dtype: type = np.int32) -> np.ndarray:
    array: np.ndarray = np.zeros(filled.shape, dtype)
    array[filled] = values
    return array


class MaskedBatch(NamedTuple):
    tokens: Tokens
    type_ids: Int[np.ndarray, "batch length"]
    masks: Targets  # the chosen positions, and their true ids
    pairs: Targets  # the [CLS] of each pair; 0 if B follows A, and 1 if it is from another document
    seeds: UInt32[np.ndarray, " batch"]


class MaskedRows:
    """With `most`, only that many rows, evenly spread over the text."""

    def __init__(
        self,
        examples: Examples,
        tokenizer: EncoderTokenizer,
        rate: float = PAPER_RATE,
        whole_word: bool = False,
        most: int | None = None,
    ) -> None:
        self.examples, self.rate, self.whole_word = examples, rate, whole_word
        self._tokenizer, self._joined = tokenizer, examples.corpus.joined
        self._maskable = ~np.isin(np.arange(len(tokenizer)), tokenizer.special_ids)
        self._ordinary_ids = np.flatnonzero(self._maskable)
        self._count = min(len(examples.plan), most or len(examples.plan))
        self.row_tokens = examples.length
        self.tokens = len(examples.corpus.tokens) + 2 * len(examples.spans) + examples.pairs * examples.paired

    def __len__(self) -> int:
        return self._count

    def batch(self, rows: np.ndarray, seeds: np.ndarray) -> MaskedBatch:
        """Whole arrays at a time: a loop over rows could not feed an accelerator."""
        plan, used = self.examples.plan, np.flatnonzero(rows != EMPTY_ROW)
        chosen = spread(rows[used], len(self), len(plan))
        row, segment = ranges(plan.lengths(chosen))
        members, slots = plan.values[plan.offsets[chosen][row] + segment], used[row]
        starts, sizes, labels = self._texts(members, RandomStream(seeds[slots], segment))

        # An example is [CLS] A [SEP], and then B [SEP] if it has a B. All are laid end to end, and then cut into rows.
        halves = np.stack([sizes[:, 0] + 2, sizes[:, 1] + (sizes[:, 1] > 0)], axis=1)
        ends = np.cumsum(halves).reshape(-1, 2)
        totals, firsts = halves.sum(axis=1), ends[:, 0] - halves[:, 0]
        counting = np.arange(totals.sum())
        source = counting + np.repeat(starts - (ends - 1 - sizes), halves.ravel())
        ids = self.examples.corpus.tokens.take(source, mode="clip")
        ids[firsts] = self._tokenizer.cls_id
        ids[ends - 1] = self._tokenizer.sep_id
        filled = np.arange(self.row_tokens) < np.bincount(slots, totals, len(rows)).astype(int)[:, None]
        segment_ids = _laid_out(np.repeat(segment + 1, totals), filled)
        positions = _laid_out(counting - np.repeat(firsts, totals), filled)
        type_ids = _laid_out(np.repeat(np.tile([0, 1], len(halves)), halves.ravel()), filled)

        asked, columns = labels >= 0, firsts - firsts[np.arange(len(firsts)) - segment]
        pairs = Targets.of(slots[asked], columns[asked], labels[asked], (len(rows), self.examples.per_row))
        joined = None
        if self.whole_word:
            inner = self._joined.take(source, mode="clip")
            for opening in firsts, ends - 1, (ends - 1 - sizes)[sizes > 0]:  # [CLS], [SEP], and a text's first token
                inner[opening] = False
            joined = _laid_out(inner, filled, bool)
        tokens = Tokens(_laid_out(ids, filled), segment_ids, positions)
        shown, masks = self._mask(tokens, joined, RandomStream(seeds, np.zeros(len(seeds), int)))
        return MaskedBatch(tokens._replace(ids=shown), type_ids, masks, pairs, seeds)

    def _texts(self, members: np.ndarray, stream: RandomStream) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each example's A and B start in the store, their sizes, and the pair's label, or -1 if it has none."""
        offsets = self.examples.offsets
        first, end, _, document = self.examples.spans[members].T
        paired = (end - first > 1) & self.examples.pairs
        middle = offsets[np.where(paired, first + 1 + stream.below("middle", end - first - 1), end)]
        sizes = np.stack([middle - offsets[first], offsets[end] - middle], axis=1)
        # Looked for before the label is drawn, so that a length which is hard to match says nothing about the label.
        other = self._elsewhere(sizes[:, 1], document, stream)
        labels = np.where(other < 0, -1, stream.below("label", 2))
        return np.stack([offsets[first], np.where(labels == 1, other, middle)], axis=1), sizes, labels

    def _elsewhere(self, sizes: np.ndarray, document: np.ndarray, stream: RandomStream) -> np.ndarray:
        """Where whole sentences of another document start, of that size in all; or -1.

        Like a true B, they do not open a passage.
        """
        spans, offsets, found = self.examples.spans, self.examples.offsets, np.full(len(sizes), -1)
        for turn in range(ROUNDS):
            if not len(left := np.flatnonzero((found < 0) & (sizes > 0))):
                break
            draws = stream[left]
            tried = spans.take(draws.below(f"example {turn}", len(spans), TRIES), axis=0)
            first, end, passage, documents = tried.transpose(2, 0, 1)
            last = first + draws.below(f"end {turn}", end - first, TRIES)
            starts = offsets.take(last + 1) - sizes[left, None]
            fitting = (documents != document[left, None]) & (starts > offsets.take(passage))
            fitting &= self.examples.opens_sentence(starts)
            found[left] = np.where(fitting.any(axis=1), starts[np.arange(len(left)), fitting.argmax(axis=1)], -1)
        return found

    def _mask(self, tokens: Tokens, joined: np.ndarray | None, stream: RandomStream) -> tuple[np.ndarray, Targets]:
        """The ids that the model sees, and what it is asked. `joined` tokens are masked with the one before them."""
        ids, length = tokens.ids, self.row_tokens
        candidates = self._maskable.take(ids) & (tokens.segment_ids > 0)
        counts = (self.rate * candidates.sum(axis=1) + stream.uniform("count")).astype(int)
        order = np.where(candidates, stream.uniform("order", length), np.inf)
        if joined is None:
            chosen = order < np.take_along_axis(np.sort(order, axis=1), counts[:, None], 1)
        else:
            chosen = np.array([_whole_words(*row) for row in zip(order, joined, counts, strict=True)])
        rows, indices = np.divmod(np.flatnonzero(chosen), length)
        originals, fate = ids[rows, indices], stream.uniform_at("fate", rows, indices)
        swaps = self._ordinary_ids[(stream.uniform_at("swap", rows, indices) * len(self._ordinary_ids)).astype(int)]
        shown = ids.copy()
        shown[rows, indices] = np.where(fate < 0.8, self._tokenizer.mask_id, np.where(fate < 0.9, swaps, originals))
        return shown, Targets.of(rows, indices, originals, (len(ids), math.ceil(self.rate * (length - 2))))


def _whole_words(order: np.ndarray, joined: np.ndarray, count: int) -> np.ndarray:
    """Takes the words in the order of their first tokens, and skips any that would go over `count` tokens."""
    words = np.cumsum(~joined) * np.isfinite(order)
    firsts = np.flatnonzero(np.isfinite(order) & ~joined)
    sizes, taken = np.bincount(words).tolist(), np.zeros(len(order) + 1, bool)
    for word in words[firsts[np.argsort(order[firsts])]].tolist():
        if sizes[word] <= count:
            taken[word], count = True, count - sizes[word]
    return taken[words]
