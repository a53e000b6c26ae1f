"""The defaults that follow from a new run's budget: dropout from its epochs, and the rates from its steps."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from tfm.runs.spec import Recipe
from tfm.runtime.target import Target
from tfm.runtime.workers import usable_cores
from tfm.training.progress import total_steps

FEW_EPOCHS, MANY_EPOCHS = 2, 10  # with no dropout, and with all of it
FULL_DROPOUT = 0.1  # of a preset that has none of its own
MOST_HASTE, HIGHEST_RATE, HASTY_DECAY = 16, 0.012, 0.5
# For the estimate under --minutes: what a small model gets of a core and of an accelerator, and its shortest step.
CORE_FLOPS, ACCELERATOR_FLOPS, SHORTEST_STEP_SECONDS = 75e9, 30e12, 0.01


class Workload(NamedTuple):
    steps_per_epoch: float
    predicted: float = 1.0  # the share of its tokens that an epoch has the model predict
    stacks: int = 1


def expected_steps(recipe: Recipe, workload: Workload, target: Target) -> int:
    """Under --minutes it is a guess from the sizes, which is the same in every process."""
    model, training = recipe.model, recipe.training
    if not training.minutes:
        return total_steps(training, workload.steps_per_epoch) or 1
    weights = model.width * (12 * model.width * model.layers * workload.stacks + model.vocab_size * workload.predicted)
    if target.platform == "cpu":
        flops = CORE_FLOPS * (usable_cores() if jax.process_count() == 1 else target.count)
    else:
        flops = ACCELERATOR_FLOPS * target.count
    return math.ceil(60 * training.minutes / max(6 * weights * training.batch_tokens / flops, SHORTEST_STEP_SECONDS))


def regularisation(recipe: Recipe, epochs: float) -> dict[str, Any]:
    """A model that sees its examples once or twice cannot learn them by heart, and dropout would only slow it."""
    share = round(4 * np.interp(epochs, [FEW_EPOCHS, MANY_EPOCHS], [0, 1])) / 4
    full = {"dropout": recipe.model.dropout or FULL_DROPOUT}
    if "word_dropout" in recipe.options.names():
        full["word_dropout"] = recipe.options.word_dropout
    return {name: round(share * rate, 3) for name, rate in full.items()}


def pace(recipe: Recipe, steps: int) -> dict[str, Any]:
    """A run with 1 / `haste` of the usual steps takes larger ones for longer, and looks less far back.

    Embeddings that start from counts are better than so short a run could make them, so they move less.
    """
    assert recipe.usual_steps
    training = recipe.training
    haste = min(max(recipe.usual_steps // steps, 1), MOST_HASTE)
    if haste == 1:
        return {}
    chosen = {
        "learning_rate": min(float(f"{training.learning_rate * haste ** (2 / 3):.2g}"), HIGHEST_RATE),
        "warmup_steps": round(training.warmup_steps / math.sqrt(haste)),
        "decay_fraction": HASTY_DECAY,
        "momentum": round(1 - (1 - training.momentum) * math.sqrt(haste), 2),
    }
    if getattr(recipe.options, "head_start", False):
        chosen["embedding_rate"] = round(1 / haste, 2)
    return chosen
