"""Who may write to a run folder: one command at a time, and of its processes the first."""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import filelock
import jax

from tfm.errors import UserError
from tfm.runtime import cluster
from tfm.runtime.paths import Path, files_in, is_remote, write_whole

T = TypeVar("T")
LOCK, NOTE = ".lock", ".hosts"
# In a bucket, a run shows that it lives by rewriting its lock this often, and is taken for dead after three misses.
HEARTBEAT_SECONDS = 5.0
# How long a new file may take to show on another host.
VISIBLE_SECONDS = 20.0


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """A lock that dies with its process. A folder that was made for it is removed if it got nothing to keep."""
    refusal = UserError(f"another run is using {folder}; wait for it, stop it, or give another --out")
    if is_remote(folder):
        with _lease(folder / LOCK, refusal):
            yield
        return
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise refusal from None
    try:
        yield
    finally:
        lock.release()
        if made and all(name.endswith(LOCK) or name.startswith("cache/survey-") for name in files_in(folder)):
            folder.rmtree()
            with contextlib.suppress(OSError):  # another run has begun beside this one
                for parent in made[1:]:
                    os.rmdir(parent)


@contextlib.contextmanager
def _lease(path: Path, refusal: UserError) -> Iterator[None]:
    if seen := _read(path):
        for _ in range(3):
            time.sleep(HEARTBEAT_SECONDS)
            if _read(path) not in (seen, ""):
                raise refusal
    owner, released = secrets.token_hex(8), threading.Event()
    path.write_text(owner)
    time.sleep(HEARTBEAT_SECONDS / 5)  # of two that start together, the later write stands
    if _read(path) != owner:
        raise refusal

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):  # the next may get through
                path.write_text(f"{owner} {time.time()}")

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        path.unlink(missing_ok=True)


def require_shared(folder: Path) -> None:
    """Refuses unless all processes see the same folder."""
    if jax.process_count() > 1:
        with _visible_note(folder):
            cluster.gather("")


def leader_first(folder: Path, action: Callable[[], T]) -> T:
    """Runs `action` on the first process, and then on the others, which find its results in the cache.

    They wait on a note in the folder, since a collective operation would time out.
    """
    if jax.process_count() == 1:
        return action()
    leads = cluster.is_leader()
    with _visible_note(folder) as (note, name):
        if not leads:
            while _read(note) == name:
                time.sleep(1)

        def lead() -> T:
            try:
                return action()
            finally:
                note.unlink()

        if leads:
            result = cluster.together(lead)
            cluster.together(lambda: None)
            return result
        cluster.together(lambda: None)
        return cluster.together(action)


@contextlib.contextmanager
def _visible_note(folder: Path) -> Iterator[tuple[Path, str]]:
    """A file that the first process has written and all have read, and its text."""
    note, name, leads = folder / NOTE, cluster.gather(secrets.token_hex(8))[0], cluster.is_leader()
    try:
        cluster.together(lambda: write_whole(note, name) if leads else None)
        cluster.together(lambda: _require_visible(note, name))
        yield note, name
    finally:
        if leads:
            note.unlink(missing_ok=True)


def _require_visible(note: Path, name: str) -> None:
    deadline = time.monotonic() + VISIBLE_SECONDS
    while _read(note) != name:
        if time.monotonic() > deadline:
            raise UserError(
                f"process {jax.process_index()} does not see the same --out {note.parent} as process 0; "
                "give all of them one folder on a shared disk, or a gs:// path"
            )
        time.sleep(0.5)


def _read(path: Path) -> str:
    try:
        # Listing the folder makes NFS look again for a file that it had found missing.
        return path.read_text() if path.name in {other.name for other in path.parent.iterdir()} else ""
    except OSError:
        return ""
