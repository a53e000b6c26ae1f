"""Fine-tuning recipes. The larger the backbone, the lower the rate at which it keeps what it knows."""

import math
from typing import Any

import jax

from tfm.models.heads import Kind
from tfm.runtime.devices import Params
from tfm.training.config import TrainingConfig
from tfm.training.progress import total_steps

# The most weights outside the embedding table, and the rate.
SIZES = {
    "tiny": (1.5e6, 3e-4),
    "mini": (6e6, 2e-4),
    "small": (25e6, 1e-4),
    "base": (150e6, 4e-5),
    "large": (math.inf, 2e-5),
}
EPOCHS = 3
RECIPES = {
    name: TrainingConfig(
        epochs=EPOCHS, learning_rate=rate, decay_fraction=1.0, beta2=0.999, epsilon=1e-8, weight_decay=0.01
    )
    for name, (_, rate) in SIZES.items()
}
# A head that is asked about each token gets a steadier gradient, which takes a multiple of the rate.
RATE_FACTORS = {"token": 2}
TINY_RATE_FACTORS = {"token": 4, "span": 2}  # the one size at which they were tuned
# A tiny BERT is slow to learn to match a question with its context. With its token embeddings free, it would learn the
# contexts by heart first.
TINY_ANSWERING = {"epochs": 4, "trainable": "^(?!embedding/table)"}
# Our tiny BERT's embeddings are over twice the size of Google's, and a small file has few steps to move them in.
OUR_TINY_ON_FEW_TEXTS, FEW_STEPS_PER_EPOCH = {"learning_rate": 1e-3}, 500
DROPOUT = 0.1
HEAD_ALONE_RATE = 3e-3
# A small file gets more epochs, up to this many, so that it makes this many steps; half as many for tagging.
MOST_EPOCHS, ENOUGH_STEPS = 20, 400
MOST_VALIDATIONS = 8
WARMUP_DIVISOR = 10


def preset_for(params: Params, table_size: int) -> str:
    weights = sum(leaf.size for leaf in jax.tree.leaves(params)) - table_size
    return next(name for name, (most, _) in SIZES.items() if weights <= most)


def adapted_recipe(
    size: str, recipe: TrainingConfig, steps_per_epoch: float, given: dict[str, Any], frozen: bool, head: Kind
) -> TrainingConfig:
    """The recipe of this size, made to suit the data, under the options that the user gave."""
    enough = ENOUGH_STEPS / 2 if head == "token" else ENOUGH_STEPS
    epochs = max(recipe.epochs or EPOCHS, min(MOST_EPOCHS, enough / steps_per_epoch))
    rate = recipe.learning_rate * (TINY_RATE_FACTORS if size == "tiny" else RATE_FACTORS).get(head, 1)
    config = recipe.updated({"epochs": epochs, "learning_rate": HEAD_ALONE_RATE if frozen else rate})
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
