"""Fine-tuning recipes. The larger the backbone, the lower the rate at which it keeps what it knows."""

import math
from typing import Any

import jax

from tfm.runtime.devices import Params
from tfm.training.budget import total_steps
from tfm.training.config import TrainingConfig

# The most weights outside the embedding table, and the rate.
SIZES = {
    "tiny": (1.5e6, 3e-4),
    "mini": (6e6, 2e-4),
    "small": (25e6, 1e-4),
    "base": (150e6, 4e-5),
    "large": (math.inf, 2e-5),
}
RECIPES = {
    name: TrainingConfig(epochs=3, learning_rate=rate, decay_fraction=1.0, beta2=0.999, epsilon=1e-8, weight_decay=0.01)
    for name, (_, rate) in SIZES.items()
}
DROPOUT = 0.1
HEAD_ALONE_RATE = 3e-3
# A small file gets more epochs, up to this many, so that it makes this many steps.
MOST_EPOCHS, ENOUGH_STEPS = 20, 400
MOST_VALIDATIONS = 8
WARMUP_DIVISOR = 10


def preset_for(params: Params, table_size: int) -> str:
    weights = sum(leaf.size for leaf in jax.tree.leaves(params)) - table_size
    return next(name for name, (most, _) in SIZES.items() if weights <= most)


def fitted(
    recipe: TrainingConfig, steps_per_epoch: float, given: dict[str, Any], frozen: bool, per_token: bool
) -> TrainingConfig:
    """The recipe, made to suit the data, under the options that the user gave.

    A label for each token makes a steadier gradient, which takes twice the rate and needs fewer steps.
    """
    least, enough, rate = (2, ENOUGH_STEPS / 2, 2) if per_token else (3, ENOUGH_STEPS, 1)
    epochs = max(least, min(MOST_EPOCHS, enough / steps_per_epoch))
    config = recipe.updated(
        {"epochs": epochs, "learning_rate": HEAD_ALONE_RATE if frozen else rate * recipe.learning_rate}
    )
    config = config.updated(given)
    steps = total_steps(config, steps_per_epoch) or math.ceil(epochs * steps_per_epoch)
    every = math.ceil(steps / max(1, min(MOST_VALIDATIONS, round(steps / steps_per_epoch))))
    derived = {"warmup_steps": steps // WARMUP_DIVISOR, "eval_every": every, "checkpoint_every": min(every, 1000)}
    return config.updated(derived | {"log_every": max(1, min(200, steps // 10))} | given)


def rescheduled(
    stored: TrainingConfig, config: TrainingConfig, steps_per_epoch: float, given: dict[str, Any]
) -> TrainingConfig:
    """For a run that resumes. A warm-up that followed from its `stored` budget follows the new one."""
    before, now = total_steps(stored, steps_per_epoch), total_steps(config, steps_per_epoch)
    if before and now and stored.warmup_steps == before // WARMUP_DIVISOR and "warmup_steps" not in given:
        return config.updated({"warmup_steps": now // WARMUP_DIVISOR})
    return config
