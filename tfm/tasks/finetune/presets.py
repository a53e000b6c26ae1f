"""The recipe of fine-tuning. It follows from the model's size, the data's, and the pace of the problem."""

import math
from typing import Any

import jax

from tfm.models.bert import Bert
from tfm.runtime.devices import Params
from tfm.tasks.finetune.problem import Pace, Problem
from tfm.tasks.finetune.texts import TextProblem
from tfm.training.config import TrainingConfig
from tfm.training.progress import total_steps

# The weights in the blocks of the usual BERT of each size. A model takes the nearest.
SIZES = {"tiny": 0.39e6, "mini": 3.1e6, "small": 12.6e6, "base": 85e6, "large": 302e6}
# The larger the backbone, the lower the rate at which it keeps what it knows: this, over the root of its size.
RATE_SCALE = 0.25
MOST_EPOCHS = 20
RECIPES = {
    name: TrainingConfig(
        epochs=Pace().epochs,
        learning_rate=RATE_SCALE / math.sqrt(weights),
        decay_fraction=1.0,
        beta2=0.999,
        epsilon=1e-8,
        weight_decay=0.01,
    )
    for name, weights in SIZES.items()
}
HEAD_ALONE_RATE = 3e-3
DROPOUT = 0.1
DEFAULTS = {"dropout": DROPOUT, "probe": True}
ADVERSARIAL, ADVERSARIAL_EPOCHS = 0.2, 5
WARMUP_DIVISOR = 10


def preset_for(params: Params, table_size: int) -> str:
    weights = max(1, sum(leaf.size for leaf in jax.tree.leaves(params)) - table_size)
    return min(SIZES, key=lambda name: abs(math.log(SIZES[name] / weights)))


def adapted_recipe(
    recipe: TrainingConfig, steps_per_epoch: float, given: dict[str, Any], pace: Pace, freeze: bool
) -> TrainingConfig:
    """Made to suit the data, under the options that the user gave."""
    epochs = max(pace.epochs, min(MOST_EPOCHS, pace.steps / steps_per_epoch))
    rate = float(f"{recipe.learning_rate * pace.rate:.2g}")
    chosen: dict[str, Any] = {"epochs": epochs, "learning_rate": rate, "trainable": pace.trainable}
    if freeze:
        chosen |= {"learning_rate": HEAD_ALONE_RATE, "trainable": None}
    config = recipe.updated(chosen).updated(given)
    steps = total_steps(config, steps_per_epoch) or math.ceil(epochs * steps_per_epoch)
    every = math.ceil(steps / max(1, min(pace.validations, round(steps / steps_per_epoch))))
    derived = {"warmup_steps": steps // WARMUP_DIVISOR, "eval_every": every, "checkpoint_every": min(every, 1000)}
    return config.updated(derived | {"log_every": max(1, min(200, steps // 10))} | given)


def adapted_options(training: TrainingConfig, steps_per_epoch: float, problem: Problem, module: Any) -> Any:
    """A BERT that reads its labelled texts many times is trained adversarially.

    Pairs are not, since a small change to one text may rightly change their label.
    """
    has_single_texts = isinstance(problem, TextProblem) and problem.metadata["texts"] == 1
    is_repetitive = (total_steps(training, steps_per_epoch) or 0) >= ADVERSARIAL_EPOCHS * steps_per_epoch
    if is_repetitive and has_single_texts and isinstance(module, Bert) and not problem.options.freeze:
        return problem.options.updated({"adversarial": ADVERSARIAL})
    return problem.options


def rescheduled(
    stored: TrainingConfig, config: TrainingConfig, steps_per_epoch: float, given: dict[str, Any]
) -> TrainingConfig:
    """For a run that resumes. A warm-up that followed from its `stored` budget follows the new one."""
    before, now = total_steps(stored, steps_per_epoch), total_steps(config, steps_per_epoch)
    if before and now and stored.warmup_steps == before // WARMUP_DIVISOR and "warmup_steps" not in given:
        return config.updated({"warmup_steps": now // WARMUP_DIVISOR})
    return config
