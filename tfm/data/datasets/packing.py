"""Plans which examples share a row."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Int

from tfm.data.datasets.store import SequenceWriter
from tfm.runtime.paths import Path

CHUNK = 4096
Lengths = Int[np.ndarray, "examples sides"]


def write_plan(path: Path, examples: int, lengths: Callable[[np.ndarray], Lengths], capacity: Sequence[int]) -> None:
    with SequenceWriter(path) as plan:
        for rows in plan_chunks(examples, lengths, capacity):
            plan.extend(rows)


def plan_chunks(
    examples: int, lengths: Callable[[np.ndarray], Lengths], capacity: Sequence[int]
) -> Iterator[list[list[int]]]:
    """The example numbers of each row, a chunk at a time. A chunk strides over the corpus, which may be sorted."""
    chunks = -(-examples // CHUNK)
    for chunk in range(chunks):
        members = np.arange(chunk, examples, chunks)
        yield [members[row].tolist() for row in pack(lengths(members), capacity)]


def pack(lengths: Lengths, capacity: Sequence[int]) -> list[list[int]]:
    """Fills one row at a time, within the capacity of each side (a source and a target are two sides).

    The next example is the longest that fills the row's last side exactly; failing that, the longest that leaves room
    for a short one; failing that, the longest that fits.
    """
    if (lengths > capacity).any():
        raise ValueError(f"an example is longer than a row of {capacity}")
    waiting = np.argsort(-(lengths / capacity).sum(axis=1), kind="stable")
    sizes = np.ascontiguousarray(lengths[waiting].T, np.int16)
    short = np.percentile(sizes, 25, axis=1, keepdims=True).astype(np.int16)
    unplaced = np.ones(len(waiting), bool)
    rows: list[list[int]] = []
    while unplaced.any():
        row: list[int] = []
        left = np.array(capacity, np.int16)[:, None] - sizes
        while (fits := unplaced & (left >= 0).all(axis=0)).any():
            choices = (fits & (left[-1] == 0), fits & (left >= short).all(axis=0), fits) if row else (fits,)
            chosen = next(choice for choice in choices if choice.any()).argmax()
            row.append(int(waiting[chosen]))
            unplaced[chosen] = False
            left -= sizes[:, chosen, None]
        rows.append(row)
    return rows
