"""Batches of packed rows. A training batch is a pure function of (seed, step), so resuming needs no iterator state."""

import itertools
import math
import numbers
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from jaxtyping import Int, UInt32

from tfm.data.datasets.shuffle import Shuffle
from tfm.errors import UserError
from tfm.runtime.console import counted
from tfm.runtime.workers import in_order, on_workers

RESOLUTION = 2**32  # shares are whole numbers, so that no rounding builds up over a long run
Batch = Any  # a pytree whose arrays lead with the row axis
EMPTY_ROW = -1


class Mixture:
    """Several corpora in one store, each with its share of every batch.

    `starts` holds the first row of each corpus, and then the count of all rows.
    """

    def __init__(self, names: Sequence[str], starts: Sequence[int], weights: Sequence[float]) -> None:
        self._names = names
        self._rows = [range(first, end) for first, end in pairwise(starts)]
        self._shares = [max(1, round(RESOLUTION * weight / sum(weights))) for weight in weights]
        for name, rows in zip(names, self._rows, strict=True):
            if not rows:
                raise UserError(
                    f"{name} has too little to train on for a weight of its own, or repeats an earlier corpus; "
                    f"give more, or leave it out"
                )

    def draw(self, place: int) -> tuple[range, int]:
        """The rows of the corpus that has this place in the endless run of rows, and how many places it had before.

        The first corpus takes its share of the places, evenly spaced. The others divide the rest in the same way.
        """
        left = sum(self._shares)
        for rows, share in zip(self._rows[:-1], self._shares, strict=False):
            taken = place * share // left
            if (place + 1) * share // left > taken:
                return rows, taken
            place -= taken
            left -= share
        return self._rows[-1], place

    def describe(self) -> str:
        total, parts = self._rows[-1].stop, []
        for name, rows, share in zip(self._names, self._rows, self._shares, strict=True):
            fraction = share / sum(self._shares)
            parts.append(f"{fraction:.1%} from {name} ({fraction * total / len(rows):.2f} passes over it in an epoch)")
        return "a batch has " + ", ".join(parts)


def as_weights(given: Any, corpora: int) -> list[float] | None:
    if given is None:
        return None
    weights = [given] if isinstance(given, str | numbers.Real) else list(given)
    if not all(isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf for weight in weights):
        raise UserError(f"--weights must be numbers above 0, not {given!r}")
    if len(weights) != corpora:
        found = "1 corpus" if corpora == 1 else f"{corpora} corpora"
        raise UserError(
            f"--weights has {counted(len(weights), 'number')} for {found}; give one for each value of "
            "--pairs, --source or --text"
        )
    return list(map(float, weights))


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
