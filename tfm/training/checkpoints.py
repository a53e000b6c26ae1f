"""Checkpoints: the one file that knows Orbax. A folder keeps the latest and the best, each named by its step.

They hold whole NumPy arrays and know nothing of devices, so one process writes them and any number can read them.
Orbax writes them, and TensorStore, on which it is built, reads them: importing Orbax takes longer than translating.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import tensorstore

from tfm.data.readers.text import read_json
from tfm.errors import UserError, first_line
from tfm.runtime.paths import Path, copy_files, is_remote, on_disk, scratch_folder

# A bucket cannot rename a folder, so there a checkpoint is whole when it has this file.
WHOLE = "commit_success.txt"
METADATA = "_CHECKPOINT_METADATA"
ARRAY = {"driver": "zarr", "fill_missing_data_reads": False}  # a lost chunk is an error, and not zeros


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
        with on_disk(path, [METADATA]) as local, _reading(path):
            return Progress(**read_json(local / METADATA)["custom_metadata"])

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
        path, (leaves, structure) = self.folder / str(step), jax.tree.flatten_with_path(shapes)
        wanted = {jax.tree_util.keystr(keys, simple=True, separator="."): leaf.shape for keys, leaf in leaves}
        with on_disk(path) as local, _reading(path):
            files = {"driver": "file", "path": f"{local}/"}
            store = tensorstore.KvStore.open({"driver": "ocdbt", "base": files}).result()
            saved = {key.decode().partition("/")[0] for key in store.list().result()}
            if not saved:
                raise ValueError("it holds no arrays")
            opened = {name: tensorstore.open(ARRAY, kvstore=store / f"{name}/") for name in saved & {*wanted}}
            arrays = {name: array.result() for name, array in opened.items()}
            whole = {name: array.read() for name, array in arrays.items() if array.shape == wanted[name]}
            found = {name: array.result() for name, array in whole.items()}
        for name, shape in wanted.items():
            if name not in found:
                raise UserError(f"{path} belongs to another model: it has no {name.replace('.', '/')} of shape {shape}")
        return jax.tree.unflatten(structure, [found[name] for name in wanted])

    def _entries(self) -> list[Path]:
        return list(self.folder.iterdir()) if self.folder.is_dir() else []

    def _write(self, state: Any, progress: Progress) -> None:
        path = self.folder / str(progress.step)
        try:
            self._keep_only(self.steps())  # what a killed save left
            with scratch_folder() as scratch:
                local = scratch / path.name if is_remote(path) else path
                _save(local, state, progress)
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


def _save(path: Path, state: Any, progress: Progress) -> None:
    """For this process alone. Weights hardly compress, so none is tried."""
    import orbax.checkpoint as ocp

    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(own, {own} if jax.process_count() > 1 else None, f"process-{own}")
    layout = {"use_ocdbt": True, "use_zarr3": False, "use_compression": False}
    handler = ocp.PyTreeCheckpointHandler(**layout, multiprocessing_options=alone)
    with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        checkpointer.save(path, ocp.args.PyTreeSave(state), custom_metadata=dataclasses.asdict(progress))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({first_line(error)}); restore it from a copy, or remove it") from None
