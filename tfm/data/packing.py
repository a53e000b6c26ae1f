"""Plans which examples share a row."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int

from tfm.data.store import SequenceWriter

CHUNK = 4096
Lengths = Int[np.ndarray, "examples sides"]


def write_plan(path: Path, examples: int, lengths: Callable[[np.ndarray], Lengths], capacity: Sequence[int]) -> None:
    """Writes the example numbers of each row. A chunk strides over the corpus, which may be sorted by length."""
    chunks = -(-examples // CHUNK)
    with SequenceWriter(path) as plan:
        for chunk in range(chunks):
            members = np.arange(chunk, examples, chunks)
            plan.extend([members[row].tolist() for row in pack(lengths(members), capacity)])


def pack(lengths: Lengths, capacity: Sequence[int]) -> list[list[int]]:
    """Longest first, each into the first row with room on every side (a source and a target are two sides)."""
    if (lengths > capacity).any():
        raise ValueError(f"an example is longer than a row of {capacity}")
    rows: list[list[int]] = []
    room = np.repeat(np.array(capacity)[:, None], len(lengths), axis=1)
    for example in np.argsort(-(lengths / capacity).sum(axis=1), kind="stable").tolist():
        row = (room[:, : len(rows) + 1] >= lengths[example, :, None]).all(axis=0).argmax()
        if row == len(rows):
            rows.append([])
        rows[row].append(example)
        room[:, row] -= lengths[example]
    return rows
