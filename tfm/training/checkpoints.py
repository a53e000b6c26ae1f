"""Checkpoints: the one file that knows Orbax. A folder keeps the latest and the best, each named by its step."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from tfm.errors import UserError


@dataclasses.dataclass
class Progress:
    """What a checkpoint knows of its run, beside the arrays."""

    step: int = 0
    seconds: float = 0.0
    best_step: int | None = None
    best_score: float | None = None


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    def steps(self) -> list[int]:
        """Orbax renames a checkpoint to its step only when it is whole."""
        return sorted(int(path.name) for path in self.folder.glob("*") if path.name.isdecimal())

    def progress(self) -> Progress:
        steps = self.steps()
        return Progress(**self._metadata(steps[-1]).custom_metadata) if steps else Progress()

    def save(self, state: Any, progress: Progress) -> None:
        path = self.folder / str(progress.step)
        try:
            with ocp.PyTreeCheckpointer() as checkpointer:
                checkpointer.save(path, ocp.args.PyTreeSave(state), custom_metadata=dataclasses.asdict(progress))
        except (OSError, ValueError) as error:
            raise UserError(f"cannot save {path}: {_first_line(error)}") from None
        for step in set(self.steps()) - {progress.step, progress.best_step}:
            shutil.rmtree(self.folder / str(step))

    def restore(self, step: int, shapes: dict[str, Any]) -> dict[str, Any]:
        """The parts of the state that `shapes` names, placed as it says, whatever devices saved them."""
        path = self.folder / str(step)
        saved = _shapes_by_name(self._metadata(step).item_metadata.tree)
        for name, shape in _shapes_by_name(shapes).items():
            if saved.get(name) != shape:
                raise UserError(f"{path} belongs to another model: it has no {name} of shape {shape}")
        arguments = ocp.checkpoint_utils.construct_restore_args(shapes)
        try:
            with ocp.PyTreeCheckpointer() as checkpointer:
                return checkpointer.restore(path, ocp.args.PyTreeRestore(shapes, arguments, partial_restore=True))
        except Exception as error:  # Orbax and TensorStore raise many kinds, the bare Exception among them
            raise _damaged(path, _first_line(error)) from None

    def _metadata(self, step: int) -> Any:
        path = self.folder / str(step)
        try:
            metadata = ocp.PyTreeCheckpointer().metadata(path)
        except Exception as error:
            raise _damaged(path, _first_line(error)) from None
        if not metadata.custom_metadata or metadata.item_metadata is None:
            raise _damaged(path, "its metadata is missing")
        return metadata


def _shapes_by_name(tree: Any) -> dict[str, tuple[int, ...]]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf.shape for path, leaf in leaves}


def _damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is damaged ({cause}); restore it from a copy, or remove it")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
