"""The files of one checkpoint: its arrays in safetensors, the run's progress, and their checksums.

One process saves whole arrays in the step's folder. Of several, each saves the pieces that it holds, in a part of that
folder. Neither form knows of devices, so any number of processes can read it.

Orbax's `CheckpointManager` does not serve. It saves the NumPy arrays of the first process alone, it answers a full disk
with a traceback for each array, and its import would add a third of a second to every command that loads a run.
"""

import contextlib
import json
import math
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy

from tfm.data.readers.text import read_json
from tfm.errors import UserError, first_line
from tfm.runs import checksums, older
from tfm.runs.checksums import Damaged
from tfm.runtime.devices import Pieces
from tfm.runtime.paths import PARTIAL, Path, copy_files, is_remote, on_disk, scratch_folder

ARRAYS, PROGRESS = "state.safetensors", "progress.json"
# A bucket cannot rename a folder, so there a checkpoint is whole when it has this file.
WHOLE = "commit_success.txt"
PART = "process-"
READERS = 4  # threads
Shape = tuple[int, ...]
Region = Callable[[Shape], tuple[slice, ...]]


class _Piece(NamedTuple):
    """Some or all of an array, not read yet."""

    start: Shape
    shape: Shape
    read: Callable[[], np.ndarray]


def is_whole(path: Path) -> bool:
    """On a disk, a checkpoint is renamed to its step only when it is whole."""
    return path.name.isdecimal() and (not is_remote(path) or (path / WHOLE).exists())


def is_unfinished(path: Path) -> bool:
    if path.name.isdecimal():
        return not is_whole(path)
    return path.name.endswith(PARTIAL) or older.UNFINISHED in path.name


def write(path: Path, state: Any, progress: dict[str, Any]) -> None:
    """With several processes, `state` is this one's `Pieces`, and the checkpoint is whole when all have written."""
    folder = path if is_remote(path) else path.with_name(path.name + PARTIAL)
    if jax.process_count() == 1:
        _write_part(folder, _named(state), progress)
        if folder != path:
            folder.rename(path)
        return
    arrays = {
        "@".join([name, *map(str, start)]): piece
        for name, pieces in _named(state).items()
        for start, piece in pieces.arrays.items()
    }
    _write_part(folder / f"{PART}{jax.process_index()}-of-{jax.process_count()}", arrays, progress)
    commit(folder)


def commit(folder: Path) -> None:
    """Marks a folder as whole if it has the part of every process. Any of them may be the last to finish."""
    with contextlib.suppress(FileNotFoundError, FileExistsError):  # another process has just done so
        parts = _parts(folder)
        if parts == [folder] or len(parts) < _count_of(parts[0]):
            return
        if is_remote(folder):
            (folder / WHOLE).write_text("")
        elif folder.name.endswith(PARTIAL):
            folder.rename(folder.with_name(folder.name.removesuffix(PARTIAL)))


def remove(path: Path) -> None:
    (path / WHOLE).unlink(missing_ok=True)
    if path.exists():
        path.rmtree()


def read_progress(path: Path) -> dict[str, Any]:
    with _reading(path):
        part = _parts(path)[0]
    is_old = older.is_orbax(part)
    file = part / (older.PROGRESS if is_old else PROGRESS)
    with _reading(file):
        checksums.verify(part, only=file.name)
        return older.read_progress(file) if is_old else read_json(file)


def read(path: Path, shapes: dict[str, Any], region: Region) -> dict[str, Any]:
    wanted = _named(shapes)
    with _opened(path, wanted) as pieces, ThreadPoolExecutor(READERS) as readers:
        fitting = [name for name, x in wanted.items() if _make_up(pieces[name], x.shape)]
        arrays = list(readers.map(lambda name: _joined(pieces[name], wanted[name], region), fitting))
    for name, x in wanted.items():
        if name not in fitting:
            raise UserError(f"{path} belongs to another model: it has no {name.replace('.', '/')} of shape {x.shape}")
    return jax.tree.unflatten(jax.tree.structure(shapes), arrays)


def verify(path: Path, share: Callable[[Sequence[Path]], Sequence[Path]] = list) -> bool:
    """Raises `Damaged` unless a `share` of its parts is as it was saved. False if they have no checksums."""
    with _reading(path):
        verified = [checksums.verify(part) for part in share(_whole_parts(path))]
    return all(verified)


def read_through(path: Path) -> None:
    """All that can be checked of a checkpoint that has no checksums."""
    read_progress(path)
    with _opened(path) as arrays:
        for pieces in arrays.values():
            for piece in pieces:
                piece.read()


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, Pieces))
    return {".".join(map(_escaped, keys)): x for keys, x in leaves}


def _escaped(key: Any) -> str:
    """The keys of a user's own parameters may hold any character."""
    return re.sub(r"\W", lambda found: f"%{ord(found[0]):x}%", jax.tree_util.keystr((key,), simple=True))


def _write_part(folder: Path, arrays: dict[str, np.ndarray], progress: dict[str, Any]) -> None:
    if is_remote(folder):
        with scratch_folder() as scratch:
            _write_part(scratch / folder.name, arrays, progress)
            copy_files(scratch / folder.name, folder, last=WHOLE)
        return
    folder.mkdir(parents=True)
    (folder / PROGRESS).write_text(json.dumps(progress))
    safetensors.numpy.save_file({name: _storable(x) for name, x in arrays.items()}, folder / ARRAYS)
    shutil.copymode(folder / PROGRESS, folder / ARRAYS)  # safetensors makes it for its owner alone
    checksums.write_manifest(folder)
    (folder / WHOLE).write_text("")


def _parts(folder: Path) -> list[Path]:
    """The whole checkpoint of each process, or else the folder itself."""
    entries = folder.iterdir() if folder.is_dir() else ()
    return sorted(path for path in entries if path.name.startswith(PART) and (path / WHOLE).exists()) or [folder]


def _count_of(part: Path) -> int:
    return int(part.name.rpartition("-")[2])


def _whole_parts(folder: Path) -> list[Path]:
    parts = _parts(folder)
    if parts != [folder] and len(parts) < _count_of(parts[0]):
        raise ValueError(f"it has {len(parts)} of its {_count_of(parts[0])} parts")
    return parts


@contextlib.contextmanager
def _opened(path: Path, names: Container[str] | None = None) -> Iterator[dict[str, list[_Piece]]]:
    """The pieces of each array, by its name. Those that are not among `names` may be left out."""
    pieces = defaultdict(list)
    with on_disk(path) as folder, _reading(path), contextlib.ExitStack() as files:
        for part in _whole_parts(folder):
            is_old = older.is_orbax(part)
            stored = older.open_arrays(part, names) if is_old else _open_arrays(part, files)
            for key, shape, reader in stored:
                name, *start = key.split("@")
                pieces[name].append(_Piece(tuple(map(int, start)) or (0,) * len(shape), shape, reader))
        yield pieces


def _open_arrays(part: Path, files: contextlib.ExitStack) -> Iterator[tuple[str, Shape, Callable[[], np.ndarray]]]:
    """A mapped file would keep all that was read of it in memory."""
    file = files.enter_context(safetensors.safe_open(part / ARRAYS, "numpy", backend="pread"))
    for key in file.offset_keys():
        yield key, tuple(file.get_slice(key).get_shape()), partial(file.get_tensor, key)


def _make_up(pieces: list[_Piece], shape: Shape) -> bool:
    ends = [tuple(np.add(piece.start, piece.shape)) for piece in pieces]
    return max(ends, default=None) == shape and sum(math.prod(piece.shape) for piece in pieces) == math.prod(shape)


def _joined(pieces: list[_Piece], like: jax.ShapeDtypeStruct, region: Region) -> np.ndarray:
    """The region of an array. A piece that lies outside it is not read."""
    sides = region(like.shape) or [slice(0, size) for size in like.shape]
    first = np.array([side.start for side in sides])
    last = np.array([side.stop for side in sides])
    if tuple(last - first) == pieces[0].shape == like.shape:
        return _as_it_was(pieces[0].read(), like.dtype)
    joined = np.empty(last - first, like.dtype)
    for piece in pieces:
        start = np.maximum(first, piece.start)
        end = np.minimum(last, np.add(piece.start, piece.shape))
        if (start < end).all():
            inside = _as_it_was(piece.read(), like.dtype)[_between(start - piece.start, end - piece.start)]
            joined[_between(start - first, end - first)] = inside
    return joined


def _storable(array: np.ndarray) -> np.ndarray:
    """Such types as float8 and int4 go as their bytes, since safetensors would not give them back."""
    array = np.asarray(array, order="C")
    return array.view(np.uint8) if array.itemsize == 1 and array.dtype != bool else array


def _as_it_was(stored: np.ndarray, dtype: Any) -> np.ndarray:
    return stored.view(dtype) if stored.dtype == np.uint8 else stored


def _between(start: np.ndarray, end: np.ndarray) -> tuple[slice, ...]:
    return tuple(map(slice, start.tolist(), end.tolist()))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Damaged:
        raise
    except (ValueError, KeyError, TypeError, FileNotFoundError, safetensors.SafetensorError) as error:
        raise Damaged(path, first_line(error)) from None
