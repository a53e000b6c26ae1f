"""Memory-mapped arrays on disk: the token store, and the plan of packed rows."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, Self

import filelock
import numpy as np
from jaxtyping import Int

from tfm.data.hashing import short_digest
from tfm.runtime.paths import Path, as_path, copy_files, file_size, files_in, is_remote, sync_files, user_cache

# Part of every key, so that a store in an older layout, or of data that was read otherwise, is built again.
LAYOUT = 4
# The size of each file of a store. It is written last.
MANIFEST = "manifest.json"


def cached(cache: Path, kind: str, key: Any, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills for this key. One that is not whole is built again.

    Memory maps need a disk, so a cache in a bucket is copied to this host's.
    """
    name = f"{kind}-{short_digest(json.dumps([LAYOUT, key], sort_keys=True))}"
    remote = cache / name if is_remote(cache) else None
    folder = local_cache(cache) / name
    if not _whole(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_name(f".{name}.lock")):  # other runs may share the cache
            if not _whole(folder):
                if remote and _whole(remote):
                    build = partial(copy_files, remote, last=MANIFEST)
                _fill(folder, build)
    if remote and not _whole(remote):
        copy_files(folder, remote, last=MANIFEST)
    return folder


def local_cache(cache: Path) -> Path:
    return user_cache() / "data" if is_remote(cache) else as_path(cache)


def remembered(cache: Path | None, source: Any, key: list[Any], compute: Callable[[], Any]) -> Any:
    """What `compute` finds out about `source`, as JSON. It is kept if the source is files that have a fingerprint."""
    fingerprint = source.fingerprint() if cache is not None and hasattr(source, "fingerprint") else None
    return kept(None if fingerprint is None else cache, [fingerprint, key], compute)


def kept(cache: Path | None, key: list[Any], compute: Callable[[], Any]) -> Any:
    """What `compute` gives, as JSON, which is kept in the cache if there is one."""
    if cache is None:
        return compute()
    folder = cached(cache, "survey", key, lambda to: (to / "facts.json").write_text(json.dumps(compute())))
    return json.loads((folder / "facts.json").read_text())


def _whole(folder: Path) -> bool:
    try:
        sizes = json.loads((folder / MANIFEST).read_text())
        return all(file_size(folder / name) == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def _fill(folder: Path, build: Callable[[Path], object]) -> None:
    folder.rmtree(missing_ok=True)
    folder.mkdir()
    try:
        build(folder)
    except BaseException:
        folder.rmtree()
        raise
    names = [name for name in files_in(folder) if name != MANIFEST]
    sync_files(folder)  # after a power cut, the manifest must not have outrun the data
    (folder / MANIFEST).write_text(json.dumps({name: file_size(folder / name) for name in names}))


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

    def extend(self, sequences: Sequence[Sequence[int]] | np.ndarray) -> None:
        self.add(np.fromiter(chain.from_iterable(sequences), "<i4"), [len(sequence) for sequence in sequences])

    def add(self, values: np.ndarray, sizes: Sequence[int] | np.ndarray) -> None:
        """Sequences that are laid end to end already."""
        self._values.write(values.astype("<i4", copy=False).tobytes())
        self._offsets.write((self._total + np.cumsum(sizes)).astype("<i8").tobytes())
        self._total += int(np.sum(sizes))


def ranges(sizes: Int[np.ndarray, " n"]) -> tuple[Int[np.ndarray, " total"], Int[np.ndarray, " total"]]:
    """For sequences of these sizes laid end to end: which one each item is in, and its place there."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners]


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
