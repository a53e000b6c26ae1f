"""How far a run has come, which of its steps is the best, and how many it takes."""

import dataclasses
import math
import time
from typing import Any

from tfm.training.config import TrainingConfig
from tfm.training.records import Record, total_loss

SHARES_A_DOUBLING = 8  # of the step. So many of a user's schedule are kept
# Under --minutes, the steps taken before their speed is trusted, and the least that a run takes.
FIRST_STEPS = 5
UNKNOWN = 10**9


@dataclasses.dataclass
class Progress:
    """What a checkpoint knows of its run, beside the arrays."""

    step: int = 0
    seconds: float = 0.0
    best_step: int | None = None
    best_score: float | None = None
    since_better: int = 0  # validations since the score last got better
    best_loss: float | None = None  # of the best step's validation
    first_loss: float | None = None  # of the first step
    # As the task's `Baseline` has them. Only with a `slack` may the top score be another than the best step's.
    bars: Record = dataclasses.field(default_factory=dict)
    slack: float = 0.0
    top_score: float | None = None
    temperature: float = 1.0  # that the latest validation found for the logits of a head
    shares: list[tuple[int, int, float]] = dataclasses.field(default_factory=list)  # as `Hooks.gives` takes them

    @classmethod
    def at_start(cls, baseline: Any, config: TrainingConfig) -> "Progress":
        """The bars and the slack of a `Baseline` are for its own score, so another --best-metric goes without them."""
        progress = cls(best_step=0)
        if config.best_name in baseline.metrics:
            progress.note_scores(baseline.metrics, config)
        if config.best_name in baseline.bars.keys() - {"loss"}:
            progress.bars, progress.slack = baseline.bars, baseline.slack
        return progress

    @property
    def sound_step(self) -> int:
        """The best, or else 0: a run may be ruined before its first validation, which then counts as the best."""
        if self.best_step is None or self.best_loss is None or self.first_loss is None:
            return self.best_step or 0
        return self.best_step if self.best_loss <= self.first_loss + abs(self.first_loss) else 0

    def note_scores(self, metrics: Record, config: TrainingConfig) -> bool:
        """Whether this step is now the best. Of equal scores the one at the lower loss is, and then the later."""
        score, loss, sign = metrics[config.best_name], total_loss(metrics), -1 if config.lower_is_better else 1
        self.temperature = metrics.get("temperature", 1.0)
        if self.best_step == 0 and not self._clears_bars(metrics):
            self.since_better += 1
            return False
        top = self.best_score if self.top_score is None else self.top_score
        gain = math.inf if top is None else sign * (score - top)
        self.since_better = 0 if gain > 0 else self.since_better + 1
        self.top_score = score if gain > 0 else top
        is_best = gain > -self.slack or (gain == 0 and (self.best_loss is None or loss <= self.best_loss))
        if is_best:
            self.best_step, self.best_score, self.best_loss = self.step, score, loss
        return is_best

    def _clears_bars(self, metrics: Record) -> bool:
        return all(metrics[name] <= bar if name == "loss" else metrics[name] >= bar for name, bar in self.bars.items())

    def note_share(self, total: int, share: float) -> None:
        """Keeps what a user's schedule gave at each of the first steps, and at ever fewer of the later ones."""
        if not self.shares or self.step >= self.shares[-1][0] * 2 ** (1 / SHARES_A_DOUBLING):
            self.shares = [*self.shares, (self.step, total, share)]

    def is_out_of(self, patience: int | None) -> bool:
        return patience is not None and self.since_better >= patience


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
        self.total = UNKNOWN if self._limit else total_steps(config, steps_per_epoch) or 0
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
