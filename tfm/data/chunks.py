"""A stream of items in bounded memory: cut into lists, which may wait on disk."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Generic, TypeVar

from tfm.runtime.paths import Path

T = TypeVar("T")


def chunked_by_size(items: Iterable[T], size_of: Callable[[T], int], least: int) -> Iterator[list[T]]:
    """Each chunk but the last has items of that size in all."""
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if size >= least:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def chunked(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


class Spool(Generic[T]):
    """A long list that waits on disk between passes. Its file has no name, so it goes however the process ends."""

    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def extend(self, items: list[T]) -> None:
        self._file.seek(0, os.SEEK_END)
        pickle.dump(items, self._file)

    def __iter__(self) -> Iterator[T]:
        position, end = 0, self._file.seek(0, os.SEEK_END)
        while position < end:
            self._file.seek(position)  # another pass may have moved it
            items = pickle.load(self._file)
            position = self._file.tell()
            yield from items
