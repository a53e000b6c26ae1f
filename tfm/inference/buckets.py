"""Sequences in a few lengths, since each shape is compiled."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from tfm.data.chunks import chunked
from tfm.tokens import Tokens

SMALL_BATCH = 4


class Buckets(NamedTuple):
    """Each length is `factor` times the one before, up to the `longest` that the model takes."""

    longest: int
    shortest: int = 16
    factor: int = 2
    is_steady: bool = False  # whether the shapes are so few that a server can compile them all before it answers

    @classmethod
    def of(cls, longest: int, is_steady: bool) -> "Buckets":
        return cls(longest, shortest=32, factor=4, is_steady=True) if is_steady else cls(longest)

    @property
    def lengths(self) -> list[int]:
        lengths = [min(self.shortest, self.longest)]
        while lengths[-1] < self.longest:
            lengths.append(min(self.factor * lengths[-1], self.longest))
        return lengths

    def fitting(self, size: int) -> int:
        """The shortest length that holds so many tokens, or else the longest."""
        return next((length for length in self.lengths if length >= size), self.longest)

    def by_length(self, sequences: Sequence[Sequence[int]]) -> defaultdict[int, list[int]]:
        """The indices of the sequences, shortest first, under the length that each is padded to."""
        buckets, fitting = defaultdict(list), cache(self.fitting)
        for index in sorted(range(len(sequences)), key=lambda index: len(sequences[index])):
            buckets[fitting(len(sequences[index]))].append(index)
        return buckets

    def batches(self, sequences: Sequence[Sequence[int]], size: int) -> Iterator[tuple[list[int], Tokens]]:
        """Of like length, with the index of the sequence in each of their first rows."""
        for length, indices in self.by_length(sequences).items():
            is_small = len(indices) <= SMALL_BATCH and not self.is_steady
            rows = min(size, SMALL_BATCH) if is_small else size
            for members in chunked(indices, rows):
                padding: list[Sequence[int]] = [[]] * (rows - len(members))
                yield members, Tokens.pad([sequences[index] for index in members] + padding, length)
