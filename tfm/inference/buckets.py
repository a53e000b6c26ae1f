"""Sequences in a few lengths, since each shape is compiled."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tfm.data.chunks import chunked
from tfm.data.datasets.windows import power_of_two
from tfm.tokens import Tokens

SHORTEST = 16
SMALL_BATCH = 4


def by_length(
    sequences: Sequence[Sequence[int]], max_length: int, shortest: int = SHORTEST
) -> defaultdict[int, list[int]]:
    """The indices of the sequences, shortest first, under the power of two that each is padded to."""
    buckets = defaultdict(list)
    for index in sorted(range(len(sequences)), key=lambda index: len(sequences[index])):
        buckets[min(max(shortest, power_of_two(len(sequences[index]))), max_length)].append(index)
    return buckets


def length_buckets(
    sequences: Sequence[Sequence[int]], size: int, max_length: int
) -> Iterator[tuple[list[int], Tokens]]:
    """Batches of like length, with the index of the sequence in each of their first rows."""
    for length, indices in by_length(sequences, max_length).items():
        rows = min(size, SMALL_BATCH) if len(indices) <= SMALL_BATCH else size
        for members in chunked(indices, rows):
            yield members, Tokens.pad([sequences[index] for index in members] + [[]] * (rows - len(members)), length)
