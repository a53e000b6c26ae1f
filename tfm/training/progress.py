"""How far a run has come, and which of its steps is the best."""

import dataclasses
import math

from tfm.training.config import TrainingConfig
from tfm.training.records import Record, total_loss

SHARES_A_DOUBLING = 8  # of the step. So many of a user's schedule are kept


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
    shares: list[tuple[int, int, float]] = dataclasses.field(default_factory=list)  # as `Hooks.gives` takes them

    @property
    def sound_step(self) -> int:
        """The best, or else 0: a run may be ruined before its first validation, which then counts as the best."""
        if self.best_step is None or self.best_loss is None or self.first_loss is None:
            return self.best_step or 0
        return self.best_step if self.best_loss <= self.first_loss + abs(self.first_loss) else 0

    def note_scores(self, metrics: Record, config: TrainingConfig) -> bool:
        """Whether this step is now the best. Of equal scores the one at the lower loss is, and then the later."""
        score, loss, sign = metrics[config.best_name], total_loss(metrics), -1 if config.lower_is_better else 1
        gain = math.inf if self.best_score is None else sign * (score - self.best_score)
        self.since_better = 0 if gain > 0 else self.since_better + 1
        is_best = gain > 0 or (gain == 0 and (self.best_loss is None or loss <= self.best_loss))
        if is_best:
            self.best_step, self.best_score, self.best_loss = self.step, score, loss
        return is_best

    def note_share(self, total: int, share: float) -> None:
        """Keeps what a user's schedule gave at each of the first steps, and at ever fewer of the later ones."""
        if not self.shares or self.step >= self.shares[-1][0] * 2 ** (1 / SHARES_A_DOUBLING):
            self.shares = [*self.shares, (self.step, total, share)]

    def is_out_of(self, patience: int | None) -> bool:
        return patience is not None and self.since_better >= patience
