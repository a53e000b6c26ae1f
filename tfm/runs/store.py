"""A run's folder, as the training loop uses it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from tfm.runs.folder import Run
from tfm.runs.locks import Lock
from tfm.runs.spec import History, RunSpec
from tfm.runtime import cluster
from tfm.runtime.devices import Params, Pieces
from tfm.runtime.paths import Path, copy_files, is_remote, scratch_folder
from tfm.training.progress import Progress
from tfm.training.records import METRICS


class RunStore:
    """The loop's `Store`. All processes call each method, unless it says otherwise."""

    def __init__(self, run: Run, lock: Lock, spec: RunSpec, history: History) -> None:
        self._run, self._lock, self._spec, self._history = run, lock, spec, history
        self._checkpoints = run.checkpoints
        self._checkpoints.keep = spec.training.keep
        self._local_reports: Path | None = None

    def __str__(self) -> str:
        return str(self._run.folder)

    def begin(self, save_files: Callable[[Path], None] | None) -> None:
        with cluster.in_step():
            if cluster.is_leader():
                self._lock.require()
                self._run.write(self._spec, self._history)
                if save_files:
                    save_files(self._run.folder)

    @contextlib.contextmanager
    def reports(self) -> Iterator[Path]:
        """A file in a bucket cannot grow, so for a run there they are kept on disk, and copied at each checkpoint."""
        folder = self._run.folder
        if not is_remote(folder):
            yield folder
            return
        with scratch_folder() as self._local_reports:
            if (folder / METRICS).exists():
                (self._local_reports / METRICS).write_bytes((folder / METRICS).read_bytes())
            try:
                yield self._local_reports
            finally:
                self._publish_reports()
                self._local_reports = None

    def restore(self, step: int, shapes: Any, region: Any) -> Any:
        with cluster.in_step():
            return self._checkpoints.restore(step, shapes, region)

    def save(self, state: Any, progress: Progress) -> None:
        with cluster.in_step():
            self._publish_reports()
        self._checkpoints.save(state, progress)

    def save_baseline(self, params: Params, progress: Progress) -> None:
        with cluster.in_step():
            if cluster.is_leader():
                self._checkpoints.remove(0)  # of an earlier start, which came no further
        params = jax.device_get(params)
        if jax.process_count() > 1:
            params = jax.tree.map(lambda x: Pieces({(0,) * x.ndim: x} if cluster.is_leader() else {}), params)
        self.save({"average" if self._spec.training.average else "params": params}, progress)
        self.finish_saving()

    def has_failed(self) -> bool:
        return self._checkpoints.failed() or self._lock.lost

    def wait(self) -> None:
        self._checkpoints.wait()

    def finish_saving(self) -> None:
        with cluster.in_step():
            self._checkpoints.wait()
        with cluster.in_step():
            self._lock.require()
            if jax.process_count() > 1 and cluster.is_leader():
                self._checkpoints.tidy()

    def note_divergence(self) -> None:
        self.finish_saving()
        if cluster.is_leader():
            self._run.write(self._spec, self._history._replace(diverged=True))

    def _publish_reports(self) -> None:
        if self._local_reports:
            self._lock.require()
            copy_files(self._local_reports, self._run.folder)
