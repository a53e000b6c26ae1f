"""A run's folder: the spec in its `config.json`, its tokenizer, and the weights that it holds."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Literal

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from tfm.data.tokenizers.protocol import AnyTokenizer, Loader
from tfm.errors import UserError, first_line
from tfm.models.heads import HEAD
from tfm.runs import checksums
from tfm.runs.checkpoints import Checkpoints
from tfm.runs.checksums import Damaged, read_sealed, sealed
from tfm.runs.older import digest_of, upgraded
from tfm.runs.spec import DISTILL, History, ModelSpec, RunSpec
from tfm.runs.spec_file import INPUT_NAMES, Json, SchemaOf, history_of, spec_of, to_json
from tfm.runtime.devices import Params
from tfm.runtime.paths import Path, PathLike, as_path, new_folder, write_whole
from tfm.runtime.traces import shapes_of
from tfm.training.progress import Progress
from tfm.training.records import METRICS, read_validations

FORMAT_VERSION = 3
MOST_READS = 100  # of a checkpoint that its run replaces each time
Checkpoint = Literal["best", "latest"] | int
FOLDER, FILE = "weights", "params.safetensors"


class Run:
    def __init__(self, folder: PathLike, config: str = "config.json") -> None:
        self.folder = as_path(folder)
        self.cache = self.folder / "cache"
        self.checkpoints = Checkpoints(self.folder / "checkpoints")
        self.step_read: int | None = None  # by `params`
        self._config = self.folder / config

    @cached_property
    def _written(self) -> Json:
        return read_sealed(self._config) if self._config.exists() else {}

    def exists(self) -> bool:
        return "format_version" in self._written

    def is_saved_model(self) -> bool:
        return bool(self._written.get("saved"))

    def spec(self, schema_of: SchemaOf) -> ModelSpec:
        """A `RunSpec`, unless the folder holds a saved model."""
        written = self._readable()
        if not (schema := schema_of(written["task"], written.get("backbone"))):
            raise UserError(f"{self.folder} holds a {written['task']} run, which this tfm does not know; upgrade tfm")
        return spec_of(upgraded(written, self.folder), schema, self._config)

    def run_spec(self, task: str, schema_of: SchemaOf) -> RunSpec:
        """`task` is a command's. A student is of its teacher's kind, and is still a run of `DISTILL`."""
        written = self._readable()
        if (found := DISTILL if written["inputs"].get(INPUT_NAMES.teacher) else written["task"]) != task:
            raise UserError(f"{self.folder} holds a {found} run, and this command needs a {task} run")
        spec = self.spec(schema_of)
        assert isinstance(spec, RunSpec)
        return spec

    def beginnings(self) -> tuple[Json, bool]:
        """Its `Origin` as it is written, and whether it started from a model. A run of any task can say."""
        written = upgraded(self._readable(), self.folder)
        return written.get("origin") or {}, bool(written["inputs"].get(INPUT_NAMES.start))

    def history(self) -> History:
        return history_of(self._written)

    def write(self, spec: ModelSpec, history: History) -> None:
        self._written = {"format_version": FORMAT_VERSION, **to_json(spec, history)}
        write_whole(self._config, sealed(self._written))

    def require_usable(self, cache: PathLike | None) -> None:
        """Refuses a folder that holds anything but a run."""
        if self.folder.exists() and not self.folder.is_dir():
            raise UserError(f"--out {self.folder} is a file; give a folder")
        entries = self.folder.iterdir() if self.folder.exists() else ()
        # A folder that was made in a bucket's console lists itself.
        held = [path for path in entries if path != self.folder and not path.name.startswith(".")]
        caches = {os.path.realpath(path) for path in (cache or self.cache, self.cache)}
        if self._config.exists():
            if self._readable().get("saved"):
                raise UserError(f"--out {self.folder} holds a saved model; give a new folder, and that one as --init")
        elif {os.path.realpath(path) for path in held} - caches:
            raise UserError(f"--out {self.folder} holds files that are not a run's; give a new or empty folder")

    def progress(self, spec: RunSpec) -> Progress:
        """That of the latest checkpoint. If the best that it knew is gone, the best of those that are left."""
        progress, steps = self.checkpoints.progress(), self.checkpoints.steps()
        if progress.best_step is None or progress.best_step in steps:
            return progress
        left = Progress()
        for step, metrics in read_validations(self.folder / METRICS).items():
            if step in steps:
                left.step = step
                left.note_scores(metrics, spec.training)
        return dataclasses.replace(
            progress,
            top_score=left.top_score,
            best_step=left.best_step,
            best_score=left.best_score,
            best_loss=left.best_loss,
        )

    def tokenizer(self, kind: Loader[AnyTokenizer], spec: ModelSpec) -> AnyTokenizer:
        if not self.checkpoints.steps() and not self.is_saved_model():
            raise UserError(f"{self.folder} has no checkpoint yet; train it first")
        files = " or ".join(str(self.folder / name) for name in kind.files)
        try:
            tokenizer = kind.load(self.folder)
        except Exception as error:  # any part of the file may be of any type
            raise Damaged(files, first_line(error)) from None
        if digest_of(tokenizer, spec.tokenizer) != spec.tokenizer:
            raise UserError(f"{files} is not the tokenizer that the model was trained with; put that back")
        return tokenizer

    def params(self, spec: RunSpec, checkpoint: Checkpoint, init: Callable[[jax.Array], Params]) -> Params:
        """The trained weights, on the host, in the shapes that `init` gives. A head is at its temperature."""
        shapes = shapes_of(init, identity=init)
        for _ in range(MOST_READS):
            steps = self.checkpoints.steps()
            try:
                return self._read_params(spec, checkpoint, shapes)
            except UserError:
                # A run that is still training removes a checkpoint only after it has saved a later one.
                if self.checkpoints.steps()[-1:] == steps[-1:]:
                    raise
        raise UserError(f"{self.folder} replaces its checkpoints faster than they can be read; try when it has stopped")

    def _read_params(self, spec: RunSpec, checkpoint: Checkpoint, shapes: Params) -> Params:
        progress = self.progress(spec)
        part = "average" if spec.training.average else "params"
        best = progress.step if progress.best_step is None else progress.best_step
        step = {"best": best, "latest": progress.step}.get(str(checkpoint), checkpoint)
        if not isinstance(step, int) or step not in self.checkpoints.steps():
            kept = ", ".join(map(str, self.checkpoints.steps()))
            raise UserError(f"{self.folder} has no checkpoint of step {step}, only of {kept}; --keep keeps more")
        self.checkpoints.verify(step)
        params = self.checkpoints.restore(step, {part: shapes})[part]
        self.step_read = step
        if (temperature := self.checkpoints.progress(step).temperature) != 1:
            head = params["params"][HEAD]
            head["output"] = jax.tree.map(lambda x: x / temperature, head["output"])
        return params

    def _readable(self) -> Json:
        if not self.exists():
            if not self.folder.exists():
                raise UserError(f"there is no folder {self.folder}; give the --out of a training run")
            raise UserError(f"{self.folder} is not a run folder: it has no config.json that tfm wrote")
        if (version := self._written["format_version"]) > FORMAT_VERSION:
            raise UserError(f"{self._config} has format {version}, from a newer tfm; upgrade tfm to open it")
        return self._written


def as_checkpoint(given: Any) -> Checkpoint:
    if isinstance(given, str) and given in ("best", "latest"):
        return given  # type: ignore[return-value]
    if not str(given).isdecimal():
        raise UserError(f"--checkpoint must be best, latest or the number of a step, not {given!r}")
    return int(given)


def write_saved(out: Path, spec: ModelSpec, params: Params, files: Iterable[Any]) -> None:
    """Each of the `files`, such as the tokenizer, can `save` itself in a folder."""
    tensors = {path: np.array(x, order="C") for path, x in flatten_dict(params, sep="/").items()}
    with new_folder(out, last="config.json") as folder:
        (folder / FOLDER).mkdir()
        (folder / FOLDER / FILE).write_bytes(safetensors.numpy.save(tensors))
        checksums.write_manifest(folder / FOLDER)
        for part in files:
            part.save(folder)
        Run(folder).write(spec, History())


def read_saved(run: Run) -> Params:
    folder = run.folder / FOLDER
    if not checksums.verify(folder):
        raise checksums.Damaged(folder / checksums.MANIFEST, "it is missing")
    return unflatten_dict(safetensors.numpy.load((folder / FILE).read_bytes()), sep="/")
