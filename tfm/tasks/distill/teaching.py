"""A teacher's answers, computed once and kept in the run's cache."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from tfm.data.datasets.store import cached
from tfm.runs.resolver import Resolver
from tfm.runtime.console import say
from tfm.runtime.paths import Path

T = TypeVar("T")
Part = str | np.ndarray  # a file, or the answers themselves
FILE = "answers.npy"
OPEN_PARTS = 64  # each holds a file open, of which a process may have few
SPARE_BYTES = 2**31  # of the disk, which are left for checkpoints


class _NoRoom(Exception):
    def __init__(self, answers: np.ndarray) -> None:
        self.answers = answers


def taught(
    resolver: Resolver, key: Any, items: Sequence[T], answer: Callable[[Sequence[T]], np.ndarray], at_once: int = 8192
) -> Iterator[Part]:
    """The `answer` to each `at_once` of the items. It depends on them, on the teacher's weights and on the `key`.

    Each part is kept by itself, so a run that is stopped loses little. If the disk is full, it stays in memory.
    """

    def build(start: int, folder: Path) -> None:
        answers = answer(items[start : start + at_once])
        say(f"the teacher has answered {min(start + at_once, len(items)):,} of {len(items):,}")
        if answers.nbytes + SPARE_BYTES > shutil.disk_usage(folder).free:
            raise _NoRoom(answers)
        np.save(folder / FILE, answers)

    for start in range(0, len(items), at_once):
        whole_key = [resolver.teacher_digest, resolver.teacher.tokenizer.digest, key, items[start : start + at_once]]
        try:
            folder = cached(resolver.cache, "teacher", whole_key, partial(build, start))
            yield str(folder / FILE)
        except _NoRoom as error:
            yield error.answers


def whole(part: Part) -> np.ndarray:
    return np.load(part) if isinstance(part, str) else part


def in_place(part: Part) -> np.ndarray:
    """For reading a few rows."""
    return _mapped(part) if isinstance(part, str) else part


@lru_cache(OPEN_PARTS)
def _mapped(file: str) -> np.ndarray:
    return np.load(file, mmap_mode="r")
