"""The options of `tfm.fit`, and its recipe."""

from dataclasses import dataclass

from tfm.config import Config, option
from tfm.runs.spec import Recipe
from tfm.training.config import TrainingConfig


class LeftOut(int):
    """A default that can be told from the same number given, since a run that resumes keeps its own."""


BATCH_SIZE = LeftOut(32)


@dataclass(frozen=True, kw_only=True)
class FitConfig(Config):
    batch_size: int = option(int(BATCH_SIZE), "Examples in one update, over all devices.", least=1)


TRAINING = TrainingConfig(epochs=1, beta2=0.999, epsilon=1e-8, clip_norm=0, workers=0)
PRESETS = {"tiny": Recipe(Config(), TRAINING, FitConfig())}
