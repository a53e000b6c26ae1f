"""Checkpoints: the one file that knows Orbax. A folder keeps the latest and the best, each named by its step.

One process saves whole arrays, with Orbax. Of several, each saves the pieces that it holds, in a part of the step's
folder. Neither form knows of devices, so any number of processes can read it. TensorStore, on which Orbax is built,
reads both, since importing Orbax takes longer than translating.
"""

import contextlib
import dataclasses
import functools
import json
import logging
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import tensorstore

from tfm.data.readers.text import read_json
from tfm.errors import UserError, first_line
from tfm.runtime import cluster
from tfm.runtime.console import warn
from tfm.runtime.paths import Path, copy_files, is_remote, on_disk, scratch_folder
from tfm.training import checksums
from tfm.training.checksums import Damaged

# A bucket cannot rename a folder, so there a checkpoint is whole when it has this file.
WHOLE = "commit_success.txt"
METADATA = "_CHECKPOINT_METADATA"
UNFINISHED = ".orbax-checkpoint-tmp"
DAMAGED = ".damaged"
PART = "process-"
ARRAY = {"driver": "zarr", "fill_missing_data_reads": False}  # a lost chunk is an error, and not zeros
Region = Callable[[tuple[int, ...]], tuple[slice, ...]]


@dataclasses.dataclass
class Progress:
    """What a checkpoint knows of its run, beside the arrays."""

    step: int = 0
    seconds: float = 0.0
    best_step: int | None = None
    best_score: float | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Pieces:
    """Some of an array, by where each piece starts."""

    arrays: dict[tuple[int, ...], np.ndarray]


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder if is_remote(folder) else folder.resolve()
        self._saving: Future[None] | None = None

    def steps(self) -> list[int]:
        """On a disk, a checkpoint is renamed to its step only when it is whole."""
        named = [path for path in self._entries() if path.name.isdecimal()]
        return sorted(int(path.name) for path in named if not is_remote(path) or (path / WHOLE).exists())

    def progress(self) -> Progress:
        if not (steps := self.steps()):
            return Progress()
        path = _parts(self.folder / str(steps[-1]))[0]
        with _reading(path / METADATA):
            checksums.verify(path, only=METADATA)
            return Progress(**read_json(path / METADATA)["custom_metadata"])

    def verify(self, step: int, shared: bool = False) -> None:
        """Raises `Damaged` unless the checkpoint is as it was saved. If `shared`, each process checks some parts."""
        path = self.folder / str(step)
        with _reading(path):
            parts = _whole_parts(path)
            for part in cluster.own_share(parts) if shared else parts:
                checksums.verify(part)

    def set_aside_damaged(self) -> None:
        """So that a run resumes from its latest whole checkpoint. All processes call this, before any saves."""
        steps = cluster.gather(self.steps())[0]
        faults: list[tuple[int, str]] = []
        for step in reversed(steps):
            if not (found := [fault for fault in cluster.gather(self._fault(step)) if fault]):
                break
            faults.append((step, found[0]))
        if faults and len(faults) == len(steps):
            raise UserError(f"{faults[0][1]}, and no other checkpoint is whole; restore it from a copy, or start anew")
        for step, fault in faults:
            warn(f"{fault}, so it is set aside as {step}{DAMAGED} and the run goes on from the checkpoint before it")
            cluster.together(functools.partial(self._set_aside, step) if cluster.is_leader() else lambda: None)

    def save(self, state: Any, progress: Progress) -> None:
        """Starts to write `state`, which is on the host, and returns. The save before it must have been waited for.

        With several processes, each gives its `Pieces`, and the first must `tidy` once all have waited.
        """
        writer = ThreadPoolExecutor(1)
        self._saving = writer.submit(self._write, state, dataclasses.replace(progress))
        writer.shutdown(wait=False)

    def failed(self) -> bool:
        return bool(self._saving and self._saving.done() and self._saving.exception())

    def wait(self) -> None:
        """Until the last save is whole. Raises its error if it failed."""
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def tidy(self) -> None:
        """Keeps the latest and the best, and removes what a killed save left. No save may be under way."""
        for path in self._entries():
            self._commit(path)
        progress = self.progress()
        kept = str(progress.step), str(progress.best_step)
        for path in self._entries():
            if path.name not in kept and (path.name.isdecimal() or UNFINISHED in path.name):
                (path / WHOLE).unlink(missing_ok=True)
                if path.exists():
                    path.rmtree()

    def restore(self, step: int, shapes: dict[str, Any], region: Region = lambda shape: ()) -> dict[str, Any]:
        """The parts of the state that `shapes` names, on the host. Of each array, its shape's `region` is read."""
        path = self.folder / str(step)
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

    def _entries(self) -> list[Path]:
        return list(self.folder.iterdir()) if self.folder.is_dir() else []

    def _fault(self, step: int) -> str:
        path = self.folder / str(step)
        try:
            self.verify(step, shared=True)
            if cluster.is_leader() and not (_parts(path)[0] / checksums.MANIFEST).exists():
                _read_through(path)
        except Damaged as error:
            return f"{error.path} is damaged ({error.fault})"
        return ""

    def _set_aside(self, step: int) -> None:
        path, aside = self.folder / str(step), self.folder / f"{step}{DAMAGED}"
        aside.rmtree(missing_ok=True)
        if is_remote(path):
            copy_files(path, aside)
            path.rmtree()
        else:
            path.rename(aside)

    def _write(self, state: Any, progress: Progress) -> None:
        path = self.folder / str(progress.step)
        try:
            if jax.process_count() == 1:
                self.tidy()
                self._write_whole(path, state, progress)
                self.tidy()
            else:
                self._write_part(path, state, progress)
        except Exception as error:
            raise UserError(f"cannot save {path}: {_cause(error)}; mend that, and run the same command") from None

    def _write_whole(self, path: Path, state: Any, progress: Progress) -> None:
        folder = _unfinished(path)
        try:
            _save_anywhere(_save, folder, state, progress)
        except Exception:
            self.tidy()  # or a full disk would stay full
            raise
        if folder != path:
            folder.rename(path)

    def _write_part(self, path: Path, state: Any, progress: Progress) -> None:
        folder = _unfinished(path)
        arrays = {
            "@".join([name, *map(str, start)]): piece
            for name, pieces in _named(state).items()
            for start, piece in pieces.arrays.items()
        }
        part = folder / f"{PART}{jax.process_index()}-of-{jax.process_count()}"
        _save_anywhere(_save_part, part, arrays, progress)
        self._commit(folder)

    def _commit(self, folder: Path) -> None:
        """Marks a folder as whole if it has the part of every process. Any of them may be the last to finish."""
        with contextlib.suppress(FileNotFoundError, FileExistsError):  # another process has just done so
            parts = [part for part in _parts(folder) if part != folder]
            if not parts or len(parts) < _count_of(parts[0]):
                return
            if is_remote(folder):
                (folder / WHOLE).write_text("")
            elif folder.name.endswith(UNFINISHED):
                folder.rename(folder.with_name(folder.name.removesuffix(UNFINISHED)))


def _unfinished(path: Path) -> Path:
    return path if is_remote(path) else path.with_name(path.name + UNFINISHED)


def _cause(error: BaseException) -> str:
    """TensorStore buries it in a long message."""
    found = re.search(r"No space left on device|Disk quota exceeded|File too large", str(error))
    return found[0] if found else first_line(error)


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, Pieces))
    return {jax.tree_util.keystr(keys, simple=True, separator="."): x for keys, x in leaves}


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


def _read_through(path: Path) -> None:
    """All that can be checked of a checkpoint that has no checksums."""
    with on_disk(path) as local, _reading(path):
        Progress(**read_json(_parts(local)[0] / METADATA)["custom_metadata"])
        for pieces in _open_pieces(local, None).values():
            for piece in pieces:
                piece.read().result()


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


def _save_anywhere(save: Callable[[Path, Any, Progress], None], path: Path, state: Any, progress: Progress) -> None:
    if not is_remote(path):
        save(path, state, progress)
        (path / WHOLE).unlink(missing_ok=True)  # Orbax has left one, and it is not whole without its checksums
        checksums.write_manifest(path)
        (path / WHOLE).write_text("")
        return
    with scratch_folder() as scratch:
        _save_anywhere(save, scratch / path.name, state, progress)
        copy_files(scratch / path.name, path, last=WHOLE)


def _save_part(path: Path, arrays: dict[str, np.ndarray], progress: Progress) -> None:
    """In Orbax's layout. Orbax itself writes NumPy arrays in the first process alone."""
    path.mkdir(parents=True)
    store = _store(path)
    with tensorstore.Transaction() as transaction:
        for name, array in arrays.items():
            layout = {"compressor": None, "chunks": [max(1, size) for size in array.shape]}
            spec = ARRAY | {"metadata": layout, "store_data_equal_to_fill_value": True}
            options: Any = {"kvstore": store / f"{name}/", "shape": array.shape, "dtype": array.dtype}
            tensorstore.open(spec, create=True, transaction=transaction, **options).result().write(array).result()
    (path / METADATA).write_text(json.dumps({"custom_metadata": dataclasses.asdict(progress)}))


def _save(path: Path, state: Any, progress: Progress) -> None:
    """Weights hardly compress, so none is tried."""
    import orbax.checkpoint as ocp

    _ignore_late_writes()
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_zarr3=False, use_compression=False)
    with _unlogged("absl"), _unlogged("asyncio"), ocp.Checkpointer(handler) as checkpointer:
        checkpointer.save(path, ocp.args.PyTreeSave(state), custom_metadata=dataclasses.asdict(progress))


@functools.cache
def _ignore_late_writes() -> None:
    """After one write has failed, each of the others ends with a traceback, since Orbax no longer waits for it."""
    before = sys.unraisablehook

    def report(fault: Any) -> None:
        if fault.object is not None or str(fault.exc_value) != "Event loop is closed":
            before(fault)

    sys.unraisablehook = report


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
