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
        if not self.steps():
            return Progress()
        path = self.folder / str(self.steps()[-1])
        try:
            return Progress(**ocp.StandardCheckpointer().metadata(path).custom_metadata)
        except (OSError, ValueError, TypeError) as error:
            raise _damaged(path, error) from None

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
        arguments = ocp.checkpoint_utils.construct_restore_args(shapes)
        try:
            with ocp.PyTreeCheckpointer() as checkpointer:
                state = checkpointer.restore(path, ocp.args.PyTreeRestore(shapes, arguments, partial_restore=True))
        except Exception as error:  # Orbax and TensorStore raise many kinds, the bare Exception among them
            raise _damaged(path, error) from None
        for name, leaf in jax.tree.leaves_with_path(state):
            if not isinstance(leaf, jax.Array):
                raise UserError(f"{path} lacks {jax.tree_util.keystr(name)}; it does not belong to this model")
        return state


def _damaged(path: Path, error: Exception) -> UserError:
    return UserError(f"{path} is damaged, or belongs to another model: {_first_line(error)}")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
