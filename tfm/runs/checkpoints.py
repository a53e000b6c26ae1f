"""A run's checkpoints. Their folder keeps the latest ones and the best, each named by its step."""

import contextlib
import dataclasses
import re
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import jax

from tfm.config import refuse_later_fields
from tfm.errors import UserError, first_line
from tfm.runs import checkpoint_files
from tfm.runs.checkpoint_files import Region
from tfm.runs.checksums import Damaged
from tfm.runtime import cluster
from tfm.runtime.console import warn
from tfm.runtime.paths import Path, copy_files, is_remote
from tfm.training.progress import Progress

DAMAGED, DIVERGED = ".damaged", ".diverged"


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder if is_remote(folder) else folder.resolve()
        self.keep = 1  # of the latest
        self._saving: Future[None] | None = None

    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self._entries() if checkpoint_files.is_whole(path))

    def remove(self, step: int) -> None:
        checkpoint_files.remove(self._path(step))

    def progress(self, step: int | None = None) -> Progress:
        """That of this step, or else of the latest."""
        if not (steps := self.steps() if step is None else [step]):
            return Progress()
        stored = checkpoint_files.read_progress(self._path(steps[-1]))
        refuse_later_fields(stored, vars(Progress()), self._path(steps[-1]))
        return Progress(**stored)

    def verify(self, step: int) -> None:
        checkpoint_files.verify(self._path(step))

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
            cluster.together(partial(self._set_aside, step, DAMAGED))

    def set_aside_after(self, step: int) -> None:
        """So that a run that has diverged resumes from `step`. All processes call this, before any saves."""
        for later in reversed(cluster.gather(self.steps())[0]):
            if later > step:
                cluster.together(partial(self._set_aside, later, DIVERGED))
        self.set_aside_damaged()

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
        """Keeps the latest ones and the best, and removes what a killed save left. No save may be under way."""
        for path in self._entries():
            checkpoint_files.commit(path)
        kept = [str(step) for step in (*self.steps()[-self.keep :], self.progress().best_step)]
        for path in self._entries():
            if path.name not in kept and (checkpoint_files.is_whole(path) or checkpoint_files.is_unfinished(path)):
                checkpoint_files.remove(path)

    def restore(self, step: int, shapes: dict[str, Any], region: Region = lambda shape: ()) -> dict[str, Any]:
        """The parts of the state that `shapes` names, on the host. Of each array, its shape's `region` is read."""
        return checkpoint_files.read(self._path(step), shapes, region)

    def _path(self, step: int) -> Path:
        return self.folder / str(step)

    def _entries(self) -> list[Path]:
        return list(self.folder.iterdir()) if self.folder.is_dir() else []

    def _fault(self, step: int) -> str:
        """In this process's share of the checkpoint."""
        try:
            if not checkpoint_files.verify(self._path(step), cluster.own_share):
                checkpoint_files.read_through(self._path(step))
        except Damaged as error:
            return f"{error.path} is damaged ({error.fault})"
        return ""

    def _set_aside(self, step: int, suffix: str) -> None:
        if not cluster.is_leader():
            return
        path, aside = self._path(step), self.folder / f"{step}{suffix}"
        aside.rmtree(missing_ok=True)
        if is_remote(path):
            copy_files(path, aside)
            path.rmtree()
        else:
            path.rename(aside)

    def _write(self, state: Any, progress: Progress) -> None:
        path = self._path(progress.step)
        tidy = self.tidy if jax.process_count() == 1 else lambda: None
        try:
            tidy()
            checkpoint_files.write(path, state, dataclasses.asdict(progress))
            tidy()
        except Exception as error:
            # A full disk should not stay full.
            with contextlib.suppress(OSError, UserError):
                tidy()
            raise UserError(f"cannot save {path}: {_cause(error)}; mend that, and run the same command") from None


def _cause(error: BaseException) -> str:
    """safetensors buries it in a longer message."""
    found = re.search(r"No space left on device|Disk quota exceeded|File too large", str(error))
    return found[0] if found else first_line(error)
