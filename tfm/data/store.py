"""Memory-mapped arrays on disk: the token store, and the plan of packed rows."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Int

# Part of every key, so that a store in an older layout is built again rather than misread.
LAYOUT = 1


def cached(cache: Path, kind: str, key: Any, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills for this key. It gets its name only when it is whole."""
    digest = hashlib.sha256(json.dumps([LAYOUT, key], sort_keys=True).encode()).hexdigest()
    folder = cache / f"{kind}-{digest[:20]}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="partial-", dir=cache) as scratch:
            partial = Path(scratch, kind)
            partial.mkdir()
            build(partial)
            if not folder.exists():  # another run may have shared the cache, and finished first
                shutil.move(partial, folder)
    return folder


class SequenceWriter:
    """Appends sequences of integers: `path`.values holds them end to end, and `path`.offsets where each starts."""

    def __init__(self, path: Path) -> None:
        self._values = path.with_suffix(".values").open("wb")
        self._offsets = path.with_suffix(".offsets").open("wb")
        self._offsets.write(np.zeros(1, "<i8").tobytes())
        self._total = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._values.close()
        self._offsets.close()

    def extend(self, sequences: Sequence[Sequence[int]]) -> None:
        values = np.fromiter(chain.from_iterable(sequences), "<i4")
        self._values.write(values.tobytes())
        self._offsets.write((self._total + np.cumsum([len(s) for s in sequences])).astype("<i8").tobytes())
        self._total += len(values)


class Sequences:
    """What a `SequenceWriter` wrote, read in place."""

    def __init__(self, path: Path) -> None:
        self.offsets = np.asarray(np.memmap(path.with_suffix(".offsets"), "<i8", "r"))
        self.values = np.asarray(np.memmap(path.with_suffix(".values"), "<i4", "r"))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Int[np.ndarray, " length"]:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def lengths(self, indices: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return self.offsets[indices + 1] - self.offsets[indices]
