"""Paths on a disk or in a bucket (`gs://`), through one library: etils' epath."""

import contextlib
import functools
import os
import pathlib
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator

import filelock
from etils.epath import Path

from tfm.errors import UserError
from tfm.runtime.extras import require

PathLike = str | os.PathLike[str]
Finish = Callable[[Path], object]  # adds files to a new folder, before it is put in its place
PARTIAL = ".partial"  # in the name of whatever is not whole yet


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def as_path(path: PathLike) -> Path:
    if is_remote(path):
        if not os.fspath(path).startswith("gs://"):
            raise UserError(f"{path} is neither a local path nor a gs:// one")
        import fsspec.config

        if "gcs" not in fsspec.registry:
            require("gcsfs", "gcs", os.fspath(path))
        # Other hosts write to the same folders, so a listing must never come from a cache.
        fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return Path(path)


def for_users(path: PathLike) -> pathlib.Path | Path:
    return as_path(path) if is_remote(path) else pathlib.Path(path)


def user_cache() -> Path:
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache") / "tfm"
    except RuntimeError:  # this user has no home folder
        return Path(_cache_of_this_process().name)


@functools.cache
def _cache_of_this_process() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tfm-")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole. In a bucket, every write is like that."""
    if is_remote(path):
        yield as_path(path)
        return
    require_ordinary(path)
    target = Path(os.path.realpath(path))
    partial = target.with_name(f"{PARTIAL}-{uuid.uuid4().hex}{target.suffix}")
    try:
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        partial.unlink(missing_ok=True)


def require_ordinary(path: PathLike) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise UserError(f"cannot write {path}: it is a folder, a pipe or a device; give the name of a file")


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(text.encode())


def file_size(path: Path) -> int:
    """On a disk, epath's `stat` also looks up the owner's name, which a container's user may not have."""
    return path.stat().length if is_remote(path) else os.path.getsize(path)


def files_in(folder: Path) -> list[str]:
    """At any depth, relative to `folder`."""
    return sorted(
        name
        for path in (folder.iterdir() if folder.is_dir() else ())
        for name in ([f"{path.name}/{inner}" for inner in files_in(path)] if path.is_dir() else [path.name])
    )


def sync_files(folder: Path) -> None:
    for name in files_in(folder):
        with open(folder / name, "rb+") as file:
            os.fsync(file.fileno())


def copy_files(source: Path, target: Path, names: Iterable[str] | None = None, last: str = "") -> None:
    """The file named `last` is copied after the others, so that it can mark the copy as whole."""
    for name in sorted(files_in(source) if names is None else names, key=lambda name: name == last):
        if not is_remote(target):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).copy(target / name, overwrite=True)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tfm-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def new_folder(out: Path, last: str) -> Iterator[Path]:
    """A folder to fill, whose files go to `out` once they are whole. The one named `last` goes after the others."""
    _require_unused(out)
    if is_remote(out):
        with scratch_folder() as partial:
            yield partial
            copy_files(partial, out, last=last)
        return
    target = Path(os.path.realpath(out))
    # A folder that exists is filled and not replaced: it may be a mount point, or where a shell stands.
    exists = target.exists()
    with _workplace(target / PARTIAL if exists else target.with_name(f".{target.name}{PARTIAL}"), out) as partial:
        yield partial
        _require_unused(out)
        if exists:
            for path in sorted(partial.iterdir(), key=lambda path: path.name == last):
                os.rename(path, target / path.name)
        else:
            os.rename(partial, target)


def _require_unused(out: Path) -> None:
    spare = {PARTIAL, "lost+found"}  # a new disk has the second
    if out.exists() and (not out.is_dir() or {path.name for path in out.iterdir()} - spare):
        raise UserError(f"{out} is in use; give a new or empty folder")


@contextlib.contextmanager
def _workplace(folder: Path, out: Path) -> Iterator[Path]:
    """An empty folder inside `folder`, for one writer at a time. What a killed writer left there is cleared."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(folder / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(f"another process is writing {out}; give another folder") from None
    except OSError as error:
        raise UserError(f"cannot write {out}: {error.strerror or error}") from None
    with held:
        try:
            (folder / "model").rmtree(missing_ok=True)
            (folder / "model").mkdir()
            yield folder / "model"
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def on_disk(folder: Path, names: Iterable[str] | None = None) -> Iterator[Path]:
    """The folder itself, or for the time being a copy of what it holds in a bucket."""
    if not is_remote(folder):
        yield folder
        return
    with scratch_folder() as copy:
        copy_files(folder, copy, names and [name for name in names if (folder / name).exists()])
        yield copy
