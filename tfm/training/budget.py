"""How many steps a run takes."""

import math
import time

from tfm.training.config import TrainingConfig
from tfm.training.progress import Progress

# Under --minutes, the steps taken before their speed is trusted, and the least that a run takes.
FIRST_STEPS = 5
UNKNOWN = 10**9


def total_steps(config: TrainingConfig, steps_per_epoch: float) -> int | None:
    """None under --minutes, where it depends on the speed."""
    return math.ceil(config.epochs * steps_per_epoch) if config.epochs else config.steps


class Budget:
    """`total` is fixed for --steps and --epochs, and estimated from the speed so far for --minutes."""

    def __init__(self, config: TrainingConfig, steps_per_epoch: float, progress: Progress, started: float) -> None:
        self._origin = started - progress.seconds
        self._limit = config.minutes and 60 * config.minutes
        self._first: tuple[int, float] | None = None
        self._paused = self._last_validation = 0.0
        self.total = total_steps(config, steps_per_epoch) or UNKNOWN
        if self._limit and progress.seconds >= self._limit:
            self.total = progress.step
        elif self._limit and progress.step and progress.seconds:  # so that a falling rate goes on from where it was
            self.total = max(progress.step + FIRST_STEPS, round(progress.step * self._limit / progress.seconds))
        self._eval_every = config.eval_every

    def seconds(self, finished: bool = False) -> float:
        """Spent on the run, by this command and earlier ones. A finished run has used up its minutes."""
        return max(time.monotonic() - self._origin, self._limit if finished and self._limit else 0)

    def note_validation(self, seconds: float) -> None:
        self._paused += seconds
        self._last_validation = seconds

    def note_step(self, step: int) -> None:
        if not self._limit:
            return
        now = self.seconds()
        if self._first is None:
            self._first = step, now
            # Until one is timed, a validation is taken to cost what the start did: both are mostly compilation.
            self._last_validation = min(now / 2, self._limit / 20)
        elif step - self._first[0] >= FIRST_STEPS - 1:
            step_seconds = (now - self._first[1] - self._paused) / (step - self._first[0])
            step_seconds += self._last_validation / self._eval_every
            self.total = step + max(0, round((self._limit - now - self._last_validation) / step_seconds))
