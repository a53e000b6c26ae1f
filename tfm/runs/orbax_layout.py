"""The files of one checkpoint. No other file knows Orbax.

One process saves whole arrays, with Orbax. Of several, each saves the pieces that it holds, in a part of the step's
folder. Neither form knows of devices, so any number of processes can read it. TensorStore, on which Orbax is built,
reads both, since importing Orbax takes longer than translating.
"""

import contextlib
import functools
import importlib
import json
import logging
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import tensorstore

from tfm.data.readers.text import read_json
from tfm.errors import UserError, first_line
from tfm.runs import checksums
from tfm.runs.checksums import Damaged
from tfm.runtime.paths import Path, copy_files, is_remote, on_disk, scratch_folder
from tfm.training.sharding import Pieces

# A bucket cannot rename a folder, so there a checkpoint is whole when it has this file.
WHOLE = "commit_success.txt"
METADATA = "_CHECKPOINT_METADATA"
UNFINISHED = ".orbax-checkpoint-tmp"
PART = "process-"
ARRAY = {"driver": "zarr", "fill_missing_data_reads": False}  # a lost chunk is an error, and not zeros
Region = Callable[[tuple[int, ...]], tuple[slice, ...]]


Metadata = dict[str, Any]


def is_whole(path: Path) -> bool:
    """On a disk, a checkpoint is renamed to its step only when it is whole."""
    return path.name.isdecimal() and (not is_remote(path) or (path / WHOLE).exists())


def is_unfinished(path: Path) -> bool:
    return UNFINISHED in path.name or (path.name.isdecimal() and not is_whole(path))


def import_writer() -> None:
    """For a thread that is to `write`. Two threads that import at once may each find the other's module half made."""
    importlib.import_module("orbax.checkpoint")


def write(path: Path, state: Any, metadata: Metadata) -> None:
    """With several processes, `state` is this one's `Pieces`, and the checkpoint is whole when all have written."""
    folder = path if is_remote(path) else path.with_name(path.name + UNFINISHED)
    if jax.process_count() == 1:
        _save_anywhere(_save, folder, state, metadata)
        if folder != path:
            folder.rename(path)
        return
    arrays = {
        "@".join([name, *map(str, start)]): piece
        for name, pieces in _named(state).items()
        for start, piece in pieces.arrays.items()
    }
    _save_anywhere(_save_part, folder / f"{PART}{jax.process_index()}-of-{jax.process_count()}", arrays, metadata)
    commit(folder)


def commit(folder: Path) -> None:
    """Marks a folder as whole if it has the part of every process. Any of them may be the last to finish."""
    with contextlib.suppress(FileNotFoundError, FileExistsError):  # another process has just done so
        parts = [part for part in _parts(folder) if part != folder]
        if not parts or len(parts) < _count_of(parts[0]):
            return
        if is_remote(folder):
            (folder / WHOLE).write_text("")
        elif folder.name.endswith(UNFINISHED):
            folder.rename(folder.with_name(folder.name.removesuffix(UNFINISHED)))


def remove(path: Path) -> None:
    (path / WHOLE).unlink(missing_ok=True)
    if path.exists():
        path.rmtree()


def read_metadata(path: Path) -> Metadata:
    with _reading(path):
        part = _parts(path)[0]
    with _reading(part / METADATA):
        checksums.verify(part, only=METADATA)
        return read_json(part / METADATA)["custom_metadata"]


def read(path: Path, shapes: dict[str, Any], region: Region) -> dict[str, Any]:
    wanted = {name: leaf.shape for name, leaf in _named(shapes).items()}
    with on_disk(path) as local, _reading(path):
        pieces = _open_pieces(local, set(wanted))
        arrays = {name: _joined(pieces[name], wanted[name]) for name in pieces}
        reads = {name: x[region(wanted[name])].read() for name, x in arrays.items() if x is not None}
        found = {name: read.result() for name, read in reads.items()}
    for name, shape in wanted.items():
        if name not in found:
            raise UserError(f"{path} belongs to another model: it has no {name.replace('.', '/')} of shape {shape}")
    return jax.tree.unflatten(jax.tree.structure(shapes), [found[name] for name in wanted])


def verify(path: Path, share: Callable[[Sequence[Path]], Sequence[Path]] = list) -> bool:
    """Raises `Damaged` unless a `share` of its parts is as it was saved. False if they have no checksums."""
    with _reading(path):
        verified = [checksums.verify(part) for part in share(_whole_parts(path))]
    return all(verified)


def read_through(path: Path) -> None:
    """All that can be checked of a checkpoint that has no checksums."""
    read_metadata(path)
    with on_disk(path) as local, _reading(path):
        for pieces in _open_pieces(local, None).values():
            for piece in pieces:
                piece.read().result()


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, Pieces))
    return {".".join(map(_escaped, keys)): x for keys, x in leaves}


def _escaped(key: Any) -> str:
    """The keys of a user's own parameters may hold any character."""
    return re.sub(r"\W", lambda found: f"%{ord(found[0]):x}%", jax.tree_util.keystr((key,), simple=True))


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


def _open_pieces(folder: Path, names: set[str] | None) -> dict[str, list[tensorstore.TensorStore]]:
    """Of these arrays, or of all. Each is indexed as the whole array is, and none is read yet."""
    opening = []
    for part in _whole_parts(folder):
        store = _store(part)
        keys = {key.decode().partition("/")[0] for key in store.list().result()}
        if not keys and part == folder:
            raise ValueError("it holds no arrays")
        for key in keys:
            name, *start = key.split("@")
            if names is None or name in names:
                opening.append((name, start, tensorstore.open(ARRAY, kvstore=store / f"{key}/")))
    pieces = defaultdict(list)
    for name, start, piece in opening:
        pieces[name].append(piece.result().translate_to[tuple(map(int, start))] if start else piece.result())
    return pieces


def _joined(pieces: list[tensorstore.TensorStore], shape: tuple[int, ...]) -> tensorstore.TensorStore | None:
    """None unless they make up an array of that shape."""
    whole = tensorstore.overlay(pieces) if len(pieces) > 1 else pieces[0]
    return whole if whole.shape == shape and sum(piece.size for piece in pieces) == math.prod(shape) else None


def _store(folder: Path) -> tensorstore.KvStore:
    return tensorstore.KvStore.open({"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder}/"}}).result()


def _save_anywhere(save: Callable[[Path, Any, Metadata], None], path: Path, state: Any, metadata: Metadata) -> None:
    if not is_remote(path):
        save(path, state, metadata)
        (path / WHOLE).unlink(missing_ok=True)  # Orbax has left one, and it is not whole without its checksums
        checksums.write_manifest(path)
        (path / WHOLE).write_text("")
        return
    with scratch_folder() as scratch:
        _save_anywhere(save, scratch / path.name, state, metadata)
        copy_files(scratch / path.name, path, last=WHOLE)


def _save_part(path: Path, arrays: dict[str, np.ndarray], metadata: Metadata) -> None:
    """In Orbax's layout. Orbax itself writes NumPy arrays in the first process alone."""
    path.mkdir(parents=True)
    store = _store(path)
    with tensorstore.Transaction() as transaction:
        for name, array in arrays.items():
            layout = {"compressor": None, "chunks": [max(1, size) for size in array.shape]}
            spec = ARRAY | {"metadata": layout, "store_data_equal_to_fill_value": True}
            options: Any = {"kvstore": store / f"{name}/", "shape": array.shape, "dtype": array.dtype}
            tensorstore.open(spec, create=True, transaction=transaction, **options).result().write(array).result()
    (path / METADATA).write_text(json.dumps({"custom_metadata": metadata}))


def _save(path: Path, state: Any, metadata: Metadata) -> None:
    """Weights hardly compress, so none is tried."""
    import orbax.checkpoint as ocp

    if any("%" in name for name in _named(state)):
        state = _named(state)
    _ignore_late_writes()
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_zarr3=False, use_compression=False)
    with _unlogged("absl"), _unlogged("asyncio"), ocp.Checkpointer(handler) as checkpointer:
        checkpointer.save(path, ocp.args.PyTreeSave(state), custom_metadata=metadata)


@functools.cache
def _ignore_late_writes() -> None:
    """After one write has failed, each of the others ends with a traceback, since Orbax no longer waits for it."""
    before = sys.unraisablehook

    def report(fault: Any) -> None:
        if fault.object is not None or str(fault.exc_value) != "Event loop is closed":
            before(fault)

    def is_not_a_late_write(record: logging.LogRecord) -> bool:
        """asyncio logs a write that nothing waited for when it is collected, which may be after the save."""
        message = record.getMessage()
        return "never retrieved" not in message or UNFINISHED not in message

    sys.unraisablehook = report
    logging.getLogger("asyncio").addFilter(is_not_a_late_write)


@contextlib.contextmanager
def _unlogged(name: str) -> Iterator[None]:
    """When a save fails, Orbax logs a traceback for each array before it raises the first."""
    logger = logging.getLogger(name)
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Damaged:
        raise
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        raise Damaged(path, first_line(error)) from None
