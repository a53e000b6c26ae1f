"""A long list that waits on disk between passes over it."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

from tfm.runtime.paths import Path

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """Its file has no name, so it goes with the process, however that ends."""

    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def extend(self, items: list[Item]) -> None:
        self._file.seek(0, os.SEEK_END)
        pickle.dump(items, self._file)

    def __iter__(self) -> Iterator[Item]:
        position, end = 0, self._file.seek(0, os.SEEK_END)
        while position < end:
            self._file.seek(position)  # another pass may have moved it
            items = pickle.load(self._file)
            position = self._file.tell()
            yield from items
