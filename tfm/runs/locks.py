"""Who may write to a run folder: one command at a time, and of its processes the first."""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Iterator

import filelock
import jax

from tfm.errors import UserError
from tfm.runtime import cluster
from tfm.runtime.paths import Path, files_in, is_remote, write_whole

LOCK, NOTE = ".lock", ".hosts"
# In a bucket, a run shows that it lives by rewriting its lock this often, and is taken for dead after three misses.
HEARTBEAT_SECONDS = 5.0
# How long a new file may take to show on another host.
VISIBLE_SECONDS = 20.0


class Lock:
    """On a disk it cannot be lost, and a process that does not lead has none to lose."""

    lost = False

    def require(self) -> None:
        """Raises unless this command may still write."""


class Lease(Lock):
    """A file in a bucket, which names its owner. Another run takes it if the owner cannot rewrite it for a while."""

    def __init__(self, path: Path) -> None:
        self._path, self._owner = path, secrets.token_hex(8)

    def take(self) -> bool:
        if seen := self._text():
            for _ in range(3):
                time.sleep(HEARTBEAT_SECONDS)
                if self._text() not in (seen, "", None):
                    return False
        self._path.write_text(self._owner)
        time.sleep(HEARTBEAT_SECONDS / 5)  # of two that start together, the later write stands
        return self._text() == self._owner

    def require(self) -> None:
        if not self._is_held():
            raise UserError(
                f"another run has taken {self._path.parent}, as it may when this one cannot reach the bucket for "
                f"{3 * HEARTBEAT_SECONDS:g} seconds; let that one go on, or give another --out"
            )

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        released = threading.Event()

        def beat() -> None:
            while not released.wait(HEARTBEAT_SECONDS):
                with contextlib.suppress(Exception):  # a client's errors are of any kind, and the next may get through
                    if self._is_held():
                        self._path.write_text(f"{self._owner} {time.time()}")

        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        finally:
            released.set()
            heart.join()
            if self._is_held():
                self._path.unlink(missing_ok=True)

    def _is_held(self) -> bool:
        """With no file it is lost too: another run has come and gone. An empty file is being written."""
        text = self._text()
        if text is None or text.partition(" ")[0] not in (self._owner, ""):
            self.lost = True
        return not self.lost

    def _text(self) -> str | None:
        """A bucket that does not answer is an error, and not a free lock."""
        try:
            return self._path.read_text()
        except FileNotFoundError:
            return None


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[Lock]:
    """A lock that dies with its process. A folder that was made for it is removed if it got nothing to keep."""
    refusal = UserError(f"another run is using {folder}; wait for it, stop it, or give another --out")
    if is_remote(folder):
        lease = Lease(folder / LOCK)
        if not lease.take():
            raise refusal
        with lease.kept():
            yield lease
        return
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise refusal from None
    try:
        yield Lock()
    finally:
        lock.release()
        if made and all(name.endswith(LOCK) or name.startswith("cache/survey-") for name in files_in(folder)):
            folder.rmtree()
            with contextlib.suppress(OSError):  # another run has begun beside this one
                for parent in made[1:]:
                    os.rmdir(parent)


def require_shared(folder: Path) -> None:
    """Refuses unless all processes see the same folder."""
    if jax.process_count() > 1:
        with _visible_note(folder):
            cluster.gather("")


@contextlib.contextmanager
def leader_first(folder: Path) -> Iterator[None]:
    """The first process runs the block, and then the others do, which find its results in the cache.

    They wait on a note in the folder, since a collective operation would time out.
    """
    if jax.process_count() == 1:
        yield
        return
    with _visible_note(folder) as (note, name):
        if cluster.is_leader():
            with cluster.in_step():
                try:
                    yield
                finally:
                    note.unlink()
            cluster.together(lambda: None)  # while the others run it
            return
        while _read(note) == name:
            time.sleep(1)
        cluster.together(lambda: None)  # which raises the first one's mistake
        with cluster.in_step():
            yield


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
