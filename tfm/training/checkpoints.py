"""Checkpoints: the one file that knows Orbax. A folder keeps the latest and the best, each named by its step.

They hold whole NumPy arrays and know nothing of devices, so one process writes them and any number can read them.
"""

import dataclasses
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from tfm.errors import UserError, first_line
from tfm.paths import Path, copy_files, is_remote, on_disk, scratch_folder

# A bucket cannot rename a folder, so there a checkpoint is whole when it has this file.
WHOLE = "commit_success.txt"


@dataclasses.dataclass
class Progress:
    """What a checkpoint knows of its run, beside the arrays."""

    step: int = 0
    seconds: float = 0.0
    best_step: int | None = None
    best_score: float | None = None


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder if is_remote(folder) else folder.resolve()
        self._saving: Future[None] | None = None

    def steps(self) -> list[int]:
        """On a disk, Orbax renames a checkpoint to its step only when it is whole."""
        named = [path for path in self._entries() if path.name.isdecimal()]
        return sorted(int(path.name) for path in named if not is_remote(path) or (path / WHOLE).exists())

    def progress(self) -> Progress:
        if not (steps := self.steps()):
            return Progress()
        path = self.folder / str(steps[-1])
        with on_disk(path, ["_CHECKPOINT_METADATA", WHOLE]) as local:
            return Progress(**_metadata(local, path, "custom_metadata"))

    def save(self, state: Any, progress: Progress) -> None:
        """Starts to write `state`, which is on the host, and returns. The save before it must have been waited for."""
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

    def restore(self, step: int, shapes: dict[str, Any]) -> dict[str, Any]:
        """The parts of the state that `shapes` names, on the host."""
        path = self.folder / str(step)
        with on_disk(path) as local:
            saved = _shapes_by_name(_metadata(local, path, "item_metadata").tree)
            for name, shape in _shapes_by_name(shapes).items():
                if saved.get(name) != shape:
                    raise UserError(f"{path} belongs to another model: it has no {name} of shape {shape}")
            arguments = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
            try:
                with _checkpointer() as checkpointer:
                    return checkpointer.restore(local, ocp.args.PyTreeRestore(shapes, arguments, partial_restore=True))
            except Exception as error:  # Orbax and TensorStore raise many kinds, the bare Exception among them
                raise _damaged(path, first_line(error)) from None

    def _entries(self) -> list[Path]:
        return list(self.folder.iterdir()) if self.folder.is_dir() else []

    def _write(self, state: Any, progress: Progress) -> None:
        path = self.folder / str(progress.step)
        try:
            self._keep_only(self.steps())  # what a killed save left
            with scratch_folder() as scratch, _checkpointer() as checkpointer:
                local = scratch / path.name if is_remote(path) else path
                checkpointer.save(local, ocp.args.PyTreeSave(state), custom_metadata=dataclasses.asdict(progress))
                if is_remote(path):
                    (local / WHOLE).write_text("")
                    copy_files(local, path, last=WHOLE)
            self._keep_only([progress.step, progress.best_step])
        except Exception as error:
            raise UserError(f"cannot save {path}: {first_line(error)}; mend that, and run the same command") from None

    def _keep_only(self, steps: list[Any]) -> None:
        for path in self._entries():
            if path.name not in map(str, steps) and (path.name.isdecimal() or ".orbax-checkpoint-tmp" in path.name):
                (path / WHOLE).unlink(missing_ok=True)
                if path.exists():
                    path.rmtree()


def _checkpointer() -> ocp.Checkpointer:
    """For this process alone. Weights hardly compress, so none is tried."""
    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(own, {own} if jax.process_count() > 1 else None, f"process-{own}")
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _metadata(local: Path, path: Path, part: str) -> Any:
    try:
        metadata = getattr(_checkpointer().metadata(local), part)
    except Exception as error:
        raise _damaged(path, first_line(error)) from None
    if not metadata:
        raise _damaged(path, "its metadata is missing")
    return metadata


def _shapes_by_name(tree: Any) -> dict[str, tuple[int, ...]]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf.shape for path, leaf in leaves}


def _damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is damaged ({cause}); restore it from a copy, or remove it")
