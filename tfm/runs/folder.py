"""A run folder: its `config.json`, whether a command may go on in it, and the weights that it holds."""

import dataclasses
import os
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, Literal

import jax

from tfm.config import flag
from tfm.data.tokenizers.protocol import AnyTokenizer, Loader
from tfm.errors import UserError, first_line
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike, as_path, write_whole
from tfm.runs import stored_fields
from tfm.runs.checkpoints import Checkpoints
from tfm.training.progress import Progress
from tfm.runs.checksums import Damaged, read_sealed, sealed
from tfm.training.config import MAY_CHANGE, TrainingConfig
from tfm.training.records import METRICS, read_validations

FORMAT_VERSION = 2  # which added checksums, and checkpoints in parts
MOST_READS = 100  # of a checkpoint that its run replaces each time
Settings = dict[str, Any]
Checkpoint = Literal["best", "latest"] | int


class Run:
    def __init__(self, folder: PathLike, config: str = "config.json") -> None:
        self.folder = as_path(folder)
        self.cache = self.folder / "cache"
        self.checkpoints = Checkpoints(self.folder / "checkpoints")
        self._config = self.folder / config

    @cached_property
    def _saved(self) -> Settings:
        return read_sealed(self._config) if self._config.exists() else {}

    def exists(self) -> bool:
        return "format_version" in self._saved

    def settings(self) -> Settings:
        if not self.exists():
            if not self.folder.exists():
                raise UserError(f"there is no folder {self.folder}; give the --out of a training run")
            raise UserError(f"{self.folder} is not a run folder: it has no config.json that tfm wrote")
        if (version := self._saved["format_version"]) > FORMAT_VERSION:
            raise UserError(f"{self._config} has format {version}, from a newer tfm; upgrade tfm to open it")
        return self._saved

    def require_task(self, task: str) -> Settings:
        settings = self.settings()
        if settings["task"] != task:
            raise UserError(f"{self.folder} holds a {settings['task']} run, and this command needs a {task} run")
        return settings

    def require_known(self, model: Collection[str], options: Collection[str]) -> None:
        """Refuses a field of a later release. The arguments are the fields of this task's configs."""
        stored_fields.require_known(self.settings(), self._config, model, options)

    def require_usable(self, cache: PathLike | None) -> None:
        """Refuses a folder that holds anything but a run."""
        if self.folder.exists() and not self.folder.is_dir():
            raise UserError(f"--out {self.folder} is a file; give a folder")
        entries = self.folder.iterdir() if self.folder.exists() else ()
        # A folder that was made in a bucket's console lists itself.
        held = [path for path in entries if path != self.folder and not path.name.startswith(".")]
        caches = {os.path.realpath(path) for path in (cache or self.cache, self.cache)}
        if self._config.exists():
            if self.settings().get("saved"):
                raise UserError(f"--out {self.folder} holds a saved model; give a new folder, and that one as --init")
        elif {os.path.realpath(path) for path in held} - caches:
            raise UserError(f"--out {self.folder} holds files that are not a run's; give a new or empty folder")

    def earlier_settings(self) -> Settings | None:
        """Those of the run to resume, or None for a fresh start."""
        return self.settings() if self.checkpoints.steps() else None

    def progress(self) -> Progress:
        """That of the latest checkpoint. If the best that it knew is gone, the best of those that are left."""
        progress, steps = self.checkpoints.progress(), self.checkpoints.steps()
        if progress.best_step is None or progress.best_step in steps:
            return progress
        config, left = TrainingConfig(steps=1, best_metric=self.settings()["training"]["best_metric"]), Progress()
        for step, metrics in read_validations(self.folder / METRICS).items():
            if step in steps:
                left.step = step
                left.note_scores(metrics, config)
        return dataclasses.replace(
            progress, best_step=left.best_step, best_score=left.best_score, best_loss=left.best_loss
        )

    def require_same(self, earlier: Settings, settings: Settings) -> None:
        """Refuses to resume with other inputs, which are known by their digests, or with other flags."""
        inputs = [name for name, new in settings["inputs"].items() if earlier["inputs"].get(name, new) != new]
        if "--init" in inputs:  # all of that model's sizes would differ too
            raise UserError(f"{self.folder} did not start from this model; give a new --out, or resume it as it began")
        differences = [f"different {' and '.join(inputs)}"] if inputs else []
        for section in ("model", "training", "options"):
            for name, new in settings[section].items():
                old = earlier[section][name]
                if old != new and name not in MAY_CHANGE:
                    differences.append(f"{flag(name)} {old}, not {new}")
        if earlier.get("weights") != settings["weights"]:
            old, new = (" ".join(f"{x:g}" for x in run.get("weights") or ()) for run in (earlier, settings))
            differences.append(f"--weights {old}, not {new}" if old else "no --weights")
        if differences:
            raise UserError(
                f"{self.folder} was trained with {'; '.join(dict.fromkeys(differences))}. "
                "To resume, give the same data and leave out what differs; or give a new --out (with --init to start "
                "from its weights)"
            )

    def write_settings(self, settings: Settings) -> None:
        self._saved = {"format_version": FORMAT_VERSION, **settings}
        write_whole(self._config, sealed(self._saved))

    def tokenizer(self, kind: Loader[AnyTokenizer]) -> AnyTokenizer:
        self._require_checkpoint()
        files = " or ".join(str(self.folder / name) for name in kind.files)
        try:
            tokenizer = kind.load(self.folder)
        except Exception as error:  # any part of the file may be of any type
            raise Damaged(files, first_line(error)) from None
        if tokenizer.digest != self.settings()["inputs"]["tokenizer"]:
            raise UserError(f"{files} is not the tokenizer that the model was trained with; put that back")
        return tokenizer

    def params(self, init: Callable[[jax.Array], Params], checkpoint: Checkpoint = "best") -> Params:
        """The trained weights, on the host. They must have the shapes that `init` gives."""
        self._require_checkpoint()
        shapes = jax.eval_shape(lambda: init(jax.random.key(0)))
        for _ in range(MOST_READS):
            steps = self.checkpoints.steps()
            try:
                return self._read_params(shapes, checkpoint)
            except UserError:
                # A run that is still training removes a checkpoint only after it has saved a later one.
                if self.checkpoints.steps()[-1:] == steps[-1:]:
                    raise
        raise UserError(f"{self.folder} replaces its checkpoints faster than they can be read; try when it has stopped")

    def _read_params(self, shapes: Params, checkpoint: Checkpoint) -> Params:
        progress = self.progress()
        part = "average" if self.settings()["training"]["average"] else "params"
        step = {"best": progress.best_step or progress.step, "latest": progress.step}.get(str(checkpoint), checkpoint)
        if not isinstance(step, int) or step not in self.checkpoints.steps():
            kept = ", ".join(map(str, self.checkpoints.steps()))
            raise UserError(f"{self.folder} has no checkpoint of step {step}, only of {kept}; --keep keeps more")
        self.checkpoints.verify(step)
        return self.checkpoints.restore(step, {part: shapes})[part]

    def _require_checkpoint(self) -> None:
        if not self.checkpoints.steps() and not self.settings().get("saved"):
            raise UserError(f"{self.folder} has no checkpoint yet; train it first")


def as_checkpoint(given: Any) -> Checkpoint:
    if isinstance(given, str) and given in ("best", "latest"):
        return given  # type: ignore[return-value]
    if not str(given).isdecimal():
        raise UserError(f"--checkpoint must be best, latest or the number of a step, not {given!r}")
    return int(given)
