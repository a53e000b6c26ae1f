"""The last line of distillation: how often the student agrees with its teacher, and how much quicker it is."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tfm.data.chunks import chunked_by_size
from tfm.inference.model import Model
from tfm.runtime.console import muted, say
from tfm.runtime.paths import as_path
from tfm.training.records import METRICS, Record, read_validations

TIMED_CHARACTERS = 16_000


@dataclass(frozen=True)
class Review:
    teacher: Model
    inputs: Iterable[Any]  # of which the first are timed
    ask: Callable[[Any, list[Any]], object]  # has a model answer some
    agreement: Callable[[Record], str]  # in words, from the metrics of a validation

    def __call__(self, student: Model) -> None:
        metrics = read_validations(as_path(student.folder) / METRICS).get(student.provenance.step or 0)
        sample = next(chunked_by_size(self.inputs, lambda given: len("".join(given)), TIMED_CHARACTERS))
        speed = f"is {self._seconds(self.teacher, sample) / self._seconds(student, sample):.1f} times as quick in JAX"
        say(f"the student {self.agreement(metrics)}, and {speed}" if metrics else f"the student {speed}")

    def _seconds(self, model: Model, sample: list[Any]) -> float:
        with muted(True):
            self.ask(model, sample)  # compiles
            started = time.perf_counter()
            self.ask(model, sample)
            return time.perf_counter() - started
