"""Plans which examples share a row."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from jaxtyping import Int

from tfm.data.datasets.store import SequenceWriter
from tfm.runtime.paths import Path

CHUNK = 4096
Lengths = Int[np.ndarray, "examples sides"]


def write_plan(
    path: Path,
    examples: int,
    lengths: Callable[[np.ndarray], Lengths],
    capacity: Sequence[int],
    starts: Sequence[int] = (0,),
) -> list[int]:
    """`starts` are the first examples of corpora that share no row. Gives their first rows, then the count of all."""
    first_rows = [0]
    with SequenceWriter(path) as plan:
        for first, end in pairwise([*starts, examples]):
            first_rows.append(first_rows[-1])
            for rows in plan_chunks(end, lengths, capacity, first):
                plan.extend(rows)
                first_rows[-1] += len(rows)
    return first_rows


def plan_chunks(
    examples: int, lengths: Callable[[np.ndarray], Lengths], capacity: Sequence[int], first: int = 0
) -> Iterator[list[list[int]]]:
    """The example numbers of each row, a chunk at a time. A chunk strides over the corpus, which may be sorted."""
    chunks = math.ceil((examples - first) / CHUNK)
    for chunk in range(chunks):
        members = np.arange(first + chunk, examples, chunks)
        yield [members[row].tolist() for row in pack(lengths(members), capacity)]


def pack(lengths: Lengths, capacity: Sequence[int]) -> list[list[int]]:
    """Fills one row at a time, within the capacity of each side (a source and a target are two sides).

    The next example is the longest that fills the row's last side exactly; failing that, the longest that leaves room
    for a short one; failing that, the longest that fits.
    """
    if (lengths > capacity).any():
        raise ValueError(f"an example is longer than a row of {capacity}")
    waiting = np.argsort(-(lengths / capacity).sum(axis=1), kind="stable")
    sizes = lengths[waiting]
    short = np.percentile(sizes, 25, axis=0).astype(int).tolist()

    @functools.cache
    def at_most(side: int, size: int) -> int:
        """A set of examples is an integer, whose lowest bit is the longest of them."""
        return int.from_bytes(np.packbits(sizes[:, side] <= size, bitorder="little").tobytes(), "little")

    numbers, needs = waiting.tolist(), sizes.tolist()
    unplaced, last = 2 ** len(numbers) - 1, len(capacity) - 1
    rows: list[list[int]] = []
    while unplaced:
        row: list[int] = []
        left, choice = list(capacity), unplaced
        while choice:
            chosen = (choice & -choice).bit_length() - 1
            row.append(numbers[chosen])
            unplaced ^= 1 << chosen
            fitting = leaving_room = unplaced
            for side, size in enumerate(needs[chosen]):
                left[side] -= size
                fitting &= at_most(side, left[side])
                leaving_room &= at_most(side, left[side] - short[side])
            choice = fitting & ~at_most(last, left[last] - 1) or leaving_room or fitting
        rows.append(row)
    return rows
