"""A race's trials, and the clock that times them."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

VALIDATIONS = 8  # in a timed run


class Entrant(NamedTuple):
    rates: Mapping[str, Sequence[float | None]]  # to sweep, for each side that may stand for it. None is the default
    sweep_steps: int
    steps: int  # the first budget to try


class Trial(NamedTuple):
    side: str
    precision: str
    rate: float | None
    steps: int
    timed: bool = True  # if not, only its last score is wanted

    @property
    def every(self) -> int:
        """Steps between validations."""
        return -(-self.steps // VALIDATIONS) if self.timed else self.steps


class Clock:
    """Tells the race each score, and how long all the validations have taken."""

    def __init__(self) -> None:
        self._paused, self._since = 0.0, time.perf_counter()

    def pause(self) -> None:
        self._since = time.perf_counter()

    def report(self, score: float) -> None:
        self._paused += time.perf_counter() - self._since
        print(json.dumps([self._paused, score]), flush=True)


def our_options(trial: Trial, clock: Clock, metric: str) -> dict:
    """The default recipe, at the trial's rate. A line of training metrics comes just before each validation."""

    def watch(record: dict) -> None:
        if metric in record:
            clock.report(record[metric])
        else:
            clock.pause()

    every = dict.fromkeys(("log_every", "eval_every", "checkpoint_every"), trial.every)
    rate = {"learning_rate": trial.rate} if trial.rate else {}
    return {"steps": trial.steps, "callbacks": [watch], **every, **rate}
