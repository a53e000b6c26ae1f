"""Batches of packed rows. A training batch is a pure function of (seed, step), so resuming needs no iterator state."""

import itertools
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
from jaxtyping import Int, UInt32

from tfm.data.datasets.mixture import Mixture
from tfm.data.datasets.shuffle import Shuffle
from tfm.runtime.workers import in_order, on_workers

Batch = Any  # a pytree whose arrays lead with the row axis
EMPTY_ROW = -1


class Rows(Protocol):
    row_tokens: int  # what one row counts for in a batch size
    tokens: int  # real ones, in all rows

    def __len__(self) -> int: ...

    def batch(self, rows: Int[np.ndarray, " batch"], seeds: UInt32[np.ndarray, " batch"]) -> Batch:
        """The given rows, each with the seed of all that is random in it. `EMPTY_ROW` gives a row of padding."""


def spread(rows: np.ndarray, count: int, total: int) -> np.ndarray:
    """Which of `total` rows these are, of a sample of `count` that is evenly spread over them."""
    return rows.astype(np.int64) * total // count


def training_batches(
    rows: Rows,
    size: int,
    multiple: int,
    seed: int,
    start: int = 0,
    process: int = 0,
    processes: int = 1,
    workers: int = 0,
    mixture: Mixture | None = None,
) -> Generator[Batch, None, None]:
    """Endless batches from step `start` on, shuffled anew each epoch, and filled up to a multiple with empty rows.

    Each process makes only its own slice of a batch: in a thread, or in so many `workers`, which are processes.
    """
    own = np.split(np.arange(size + -size % multiple), processes)[process]
    used = own[own < size]
    shuffle_of = cache(partial(Shuffle, seed=seed))

    def shuffled(place: int) -> int:
        corpus, place = mixture.draw(place) if mixture else (range(len(rows)), place)
        return shuffle_of(corpus)[place]

    def choose(step: int) -> tuple[np.ndarray, np.ndarray]:
        indices, seeds = np.full(len(own), EMPTY_ROW), np.zeros(len(own), np.uint32)
        indices[: len(used)] = [shuffled(place) for place in (step * size + used).tolist()]
        seeds[: len(used)] = np.random.default_rng([seed, step]).integers(2**32, size=size, dtype=np.uint32)[used]
        return indices, seeds

    steps = itertools.count(start)
    if workers:  # they get the rows' numbers, so that the rows are shuffled once
        yield from on_workers(partial(_make, rows), map(choose, steps), workers)
        return
    with ThreadPoolExecutor(1) as thread:
        yield from in_order(thread, lambda step: _make(rows, choose(step)), steps, ahead=4)


def _make(rows: Rows, chosen: tuple[np.ndarray, np.ndarray]) -> Batch:
    return rows.batch(*chosen)


def evaluation_batches(rows: Rows, size: int, multiple: int, starts: Iterable[int] | None = None) -> Iterator[Batch]:
    """Each row once, or the batches at these `starts`. A row's seed is its number, whatever the batch size."""
    for start in range(0, len(rows), size) if starts is None else starts:
        indices = np.arange(start, start + size + -size % multiple)
        valid = indices < min(start + size, len(rows))
        yield rows.batch(np.where(valid, indices, EMPTY_ROW), indices.astype(np.uint32))
