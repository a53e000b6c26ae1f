"""BERT's pretraining rows (Devlin et al. 2019, section 3.1). A row's seed decides its pairs and its masks."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt32

from tfm.data.datasets.batches import EMPTY_ROW, spread
from tfm.data.datasets.random_stream import RandomStream
from tfm.data.datasets.spans import Examples
from tfm.data.datasets.store import ranges
from tfm.data.tokenizers.wordpiece import WordPiece
from tfm.tokens import Tokens

PAPER_RATE = 0.15
# Places tried in the search for a false continuation: so many at a time, so many times.
TRIES, ROUNDS = 32, 8


class Targets(NamedTuple):
    """Indices in each row, and the label at each. The arrays have a fixed width, and `valid` marks what is in use."""

    indices: Int[np.ndarray, "batch most"]
    labels: Int[np.ndarray, "batch most"]
    valid: Bool[np.ndarray, "batch most"]

    @classmethod
    def at(cls, chosen: Bool[np.ndarray, "batch length"], labels: np.ndarray, most: int) -> "Targets":
        indices = np.argsort(~chosen, axis=1, kind="stable")[:, :most].astype(np.int32)
        valid = np.take_along_axis(chosen, indices, 1)
        return cls(indices * valid, np.take_along_axis(labels, indices, 1) * valid, valid)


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
        tokenizer: WordPiece,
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

        # [CLS] A [SEP] B [SEP], or [CLS] A [SEP], for each example.
        totals = sizes.sum(axis=1) + 2 + (sizes[:, 1] > 0)
        example, position = ranges(totals)
        before = np.cumsum(totals) - totals
        at = slots[example], (before - before[np.arange(len(before)) - segment])[example] + position
        side = (position > sizes[example, 0] + 1).astype(np.int32)
        inside = position - 1 - side * (sizes[example, 0] + 1)
        text = (position > 0) & (inside < sizes[example, side])
        source = (starts[example, side] + inside) * text

        def laid_out(values: np.ndarray, dtype: type = np.int32) -> np.ndarray:
            array: np.ndarray = np.zeros((len(rows), self.row_tokens), dtype)
            array[at] = values
            return array

        special = np.where(position == 0, self._tokenizer.cls_id, self._tokenizer.sep_id)
        ids = laid_out(np.where(text, self.examples.corpus.tokens[source], special))
        tokens = Tokens(ids, laid_out(segment[example] + 1), laid_out(position))
        asked = laid_out((position == 0) & (labels[example] >= 0), bool)
        pairs = Targets.at(asked, laid_out(labels[example]), self.examples.per_row)
        joined = laid_out(text & (inside > 0) & self._joined[source], bool) if self.whole_word else None
        shown, masks = self._mask(tokens, joined, RandomStream(seeds, np.zeros(len(seeds), int)))
        return MaskedBatch(tokens._replace(ids=shown), laid_out(side), masks, pairs, seeds)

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
            tried = spans[stream[left].below(f"example {turn}", len(spans), TRIES)]
            first, end, passage, documents = np.moveaxis(tried, -1, 0)
            last = first + stream[left].below(f"end {turn}", end - first, TRIES)
            starts = offsets[last + 1] - sizes[left, None]
            # A search of the passage alone stays in the processor's cache, where one of the corpus would not.
            for step in 2 ** np.arange(int((last - passage).max()).bit_length())[::-1]:
                earlier = np.maximum(last - step, passage)
                last = np.where(offsets[earlier] >= starts, earlier, last)
            fitting = (documents != document[left, None]) & (last > passage) & (offsets[last] == starts)
            found[left] = np.where(fitting.any(axis=1), starts[np.arange(len(left)), fitting.argmax(axis=1)], -1)
        return found

    def _mask(self, tokens: Tokens, joined: np.ndarray | None, stream: RandomStream) -> tuple[np.ndarray, Targets]:
        """The ids that the model sees, and what it is asked. `joined` tokens are masked with the one before them."""
        ids, length = tokens.ids, self.row_tokens
        candidates = self._maskable[ids] & (tokens.segment_ids > 0)
        counts = (self.rate * candidates.sum(axis=1) + stream.uniform("count")).astype(int)
        order = np.where(candidates, stream.uniform("order", length), np.inf)
        if joined is None:
            chosen = order < np.take_along_axis(np.sort(order, axis=1), counts[:, None], 1)
        else:
            chosen = np.array([_whole_words(*row) for row in zip(order, joined, counts, strict=True)])
        fate = np.where(chosen, stream.uniform("fate", length), 1)
        swaps = self._ordinary_ids[stream.below("swap", len(self._ordinary_ids), length)]
        shown = np.where(fate < 0.8, self._tokenizer.mask_id, np.where(fate < 0.9, swaps, ids))
        return shown.astype(np.int32), Targets.at(chosen, ids, math.ceil(self.rate * (length - 2)))


def _whole_words(order: np.ndarray, joined: np.ndarray, count: int) -> np.ndarray:
    """Takes the words in the order of their first tokens, and skips any that would go over `count` tokens."""
    words = np.cumsum(~joined) * np.isfinite(order)
    firsts = np.flatnonzero(np.isfinite(order) & ~joined)
    sizes, taken = np.bincount(words).tolist(), np.zeros(len(order) + 1, bool)
    for word in words[firsts[np.argsort(order[firsts])]].tolist():
        if sizes[word] <= count:
            taken[word], count = True, count - sizes[word]
    return taken[words]
