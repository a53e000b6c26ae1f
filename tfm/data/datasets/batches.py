"""Batches of packed rows. A training batch is a pure function of (seed, step), so resuming needs no iterator state."""

from collections.abc import Generator, Iterator
from typing import Any, Protocol

import numpy as np
from jaxtyping import Int, UInt32

Batch = Any  # a pytree whose arrays lead with the row axis
EMPTY_ROW = -1


class Rows(Protocol):
    @property
    def row_tokens(self) -> int:
        """What one row counts for in a batch size."""

    @property
    def tokens(self) -> int:
        """Real tokens in all rows."""

    def __len__(self) -> int: ...

    def batch(self, rows: Int[np.ndarray, " batch"], seeds: UInt32[np.ndarray, " batch"]) -> Batch:
        """The given rows, each with the seed of all that is random in it. `EMPTY_ROW` gives a row of padding."""


def spread(rows: np.ndarray, count: int, total: int) -> np.ndarray:
    """Which of `total` rows these are, of a sample of `count` that is evenly spread over them."""
    return rows.astype(np.int64) * total // count


def training_batches(
    rows: Rows, size: int, multiple: int, seed: int, start: int = 0, process: int = 0, processes: int = 1
) -> Generator[Batch, None, None]:
    """Endless batches from step `start` on, shuffled anew each epoch, and filled up to a multiple with empty rows.

    Each process makes only its own slice of a batch.
    """
    import grain  # it takes seconds to import, and inference has no use for it

    def make(step: int, indices: np.ndarray) -> Batch:
        seeds = np.random.default_rng([seed, step]).integers(2**32, size=size, dtype=np.uint32)
        spare = 0, -size % multiple
        whole = np.pad(indices, spare, constant_values=EMPTY_ROW), np.pad(seeds, spare)
        return rows.batch(*(np.split(part, processes)[process] for part in whole))

    # Without a count of epochs, the length of batches of one row overflows.
    epochs = grain.MapDataset.range(len(rows)).shuffle(seed).repeat(2**52 // len(rows))
    dataset = epochs.batch(size).map_with_index(make)
    iterator = iter(dataset[start:].to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)))
    try:
        yield from iterator
    finally:
        iterator.close()


def evaluation_batches(rows: Rows, size: int, multiple: int) -> Iterator[Batch]:
    """Each row once. A row's seed is its number, so a score does not depend on the batch size."""
    for start in range(0, len(rows), size):
        indices = np.arange(start, start + size + -size % multiple)
        valid = indices < min(start + size, len(rows))
        yield rows.batch(np.where(valid, indices, EMPTY_ROW), indices.astype(np.uint32))
