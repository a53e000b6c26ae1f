"""BERT's pretraining rows (Devlin et al. 2019, section 3.1). A row's seed decides its pairs and its masks."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt32

from tfm.data.batches import EMPTY_ROW
from tfm.data.passages import Examples
from tfm.data.wordpiece import WordPiece
from tfm.tokens import Tokens

PAPER_RATE = 0.15
# Places tried in the search for a false continuation.
TRIES = 256


class Questions(NamedTuple):
    """Places in each row, and the answer at each. The arrays have a fixed width, and `real` marks what is in use."""

    places: Int[np.ndarray, "batch most"]
    labels: Int[np.ndarray, "batch most"]
    real: Bool[np.ndarray, "batch most"]

    @classmethod
    def empty(cls, rows: int, most: int) -> "Questions":
        return cls(np.zeros((rows, most), np.int32), np.zeros((rows, most), np.int32), np.zeros((rows, most), bool))

    def fill(self, row: int, places: np.ndarray, labels: np.ndarray) -> None:
        for array, values in zip(self, (places, labels, True), strict=True):
            array[row, : len(places)] = values


class MaskedBatch(NamedTuple):
    tokens: Tokens
    type_ids: Int[np.ndarray, "batch length"]
    masks: Questions  # the chosen positions, and their true ids
    pairs: Questions  # the [CLS] of each pair; 0 if B follows A, and 1 if it is from another document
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
        self._tokenizer = tokenizer
        self._maskable = ~np.isin(np.arange(len(tokenizer)), tokenizer.special_ids)
        self._ordinary_ids = np.flatnonzero(self._maskable)
        self._count = min(len(examples.plan), most or len(examples.plan))
        self.row_tokens = examples.length
        self.tokens = (
            len(examples.sentences.values) + 2 * len(examples.spans) + examples.pairs * examples.facts["pairs"]
        )

    def __len__(self) -> int:
        return self._count

    def batch(self, rows: np.ndarray, seeds: np.ndarray) -> MaskedBatch:
        shape = len(rows), self.row_tokens
        tokens, type_ids = Tokens(*np.zeros((3, *shape), np.int32)), np.zeros(shape, np.int32)
        masks = Questions.empty(len(rows), math.ceil(self.rate * (self.row_tokens - 2)))
        batch = MaskedBatch(tokens, type_ids, masks, Questions.empty(len(rows), self.examples.per_row), seeds)
        for slot, row in enumerate(rows.tolist()):
            if row != EMPTY_ROW:
                random = np.random.default_rng(seeds[slot])
                joined = self._lay_out(
                    batch, slot, self.examples.plan[row * len(self.examples.plan) // len(self)], random
                )
                self._mask(batch, slot, joined, random)
        return batch

    def _lay_out(self, batch: MaskedBatch, slot: int, members: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Writes [CLS] A [SEP] B [SEP] for each example. Returns which tokens go on with the word before them."""
        ids, joined = batch.tokens.ids[slot], np.zeros(self.row_tokens, bool)
        at, pairs = 0, []
        for segment, example in enumerate(members, 1):
            texts, label = self._texts(example, random)
            start, at = at, at + 1
            ids[start] = self._tokenizer.cls_id
            for type_id, text in enumerate(texts):
                end = at + text.stop - text.start
                ids[at:end], joined[at:end] = self.examples.sentences.values[text], self.examples.joined[text]
                ids[end], batch.type_ids[slot, at : end + 1] = self._tokenizer.sep_id, type_id
                joined[at], at = False, end + 1
            batch.tokens.segment_ids[slot, start:at] = segment
            batch.tokens.positions[slot, start:at] = np.arange(at - start)
            if label is not None:
                pairs.append((start, label))
        batch.pairs.fill(slot, *np.array(pairs, int).reshape(-1, 2).T)
        return joined

    def _texts(self, example: int, random: np.random.Generator) -> tuple[list[slice], int | None]:
        """Where A and B are in the store, and the pair's label, if it has one."""
        offsets = self.examples.sentences.offsets
        first, end, _, document = self.examples.spans[example].tolist()
        if not self.examples.pairs or end - first == 1:
            return [slice(offsets[first], offsets[end])], None
        middle = offsets[random.integers(first + 1, end)]
        a, b = slice(offsets[first], middle), slice(middle, offsets[end])
        # Looked for before the label is drawn, so that a length which is hard to match says nothing about the label.
        other = self._elsewhere(b.stop - b.start, document, random)
        if other is None:
            return [a, b], None
        label = int(random.integers(2))
        return [a, other if label else b], label

    def _elsewhere(self, length: int, document: int, random: np.random.Generator) -> slice | None:
        """Whole sentences of another document, `length` tokens in all. Like a true B, they do not open a passage."""
        spans, offsets = self.examples.spans, self.examples.sentences.offsets
        first, end, passage, documents = spans[random.integers(len(spans), size=TRIES)].T
        stops = offsets[random.integers(first, end) + 1]
        starts = stops - length
        fitting = (documents != document) & (starts > offsets[passage])
        fitting &= offsets[np.searchsorted(offsets, starts)] == starts
        found = fitting.argmax()
        return slice(starts[found], stops[found]) if fitting[found] else None

    def _mask(self, batch: MaskedBatch, slot: int, joined: np.ndarray, random: np.random.Generator) -> None:
        ids = batch.tokens.ids[slot]
        candidates = np.flatnonzero(self._maskable[ids] & (batch.tokens.segment_ids[slot] > 0))
        count = int(self.rate * len(candidates) + random.random())
        if self.whole_word:
            chosen = _whole_words(candidates, joined, count, random)
        else:
            chosen = random.permutation(candidates)[:count]
        batch.masks.fill(slot, chosen, ids[chosen])
        fate = random.random(len(chosen))
        swaps = random.choice(self._ordinary_ids, len(chosen))
        ids[chosen] = np.where(fate < 0.8, self._tokenizer.mask_id, np.where(fate < 0.9, swaps, ids[chosen]))


def _whole_words(candidates: np.ndarray, joined: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    words = np.split(candidates, np.flatnonzero(~joined[candidates][1:]) + 1)
    chosen: list[int] = []
    for number in random.permutation(len(words)):
        if len(chosen) + len(words[number]) <= count:
            chosen.extend(words[number])
    return np.array(chosen, int)
