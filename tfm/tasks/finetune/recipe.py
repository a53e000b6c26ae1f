"""Resolves the recipe of a run that trains a backbone with a head."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tfm.data.datasets.windows import WindowRows
from tfm.runs.resolver import Resolver
from tfm.runs.spec import Inputs, Recipe
from tfm.tasks.finetune import presets
from tfm.tasks.finetune.problem import Pace, Problem
from tfm.training.config import TrainingConfig
from tfm.training.step import steps_per_epoch


def recipe_for(
    resolver: Resolver,
    problem: Problem,
    pace: Pace,
    defaults: Mapping[str, Any],
    rows: WindowRows,
    inputs: Inputs,
    metrics: Sequence[str],
    is_probe_alone: bool = False,
) -> Recipe:
    """The preset goes by the size of the model, and is adapted to the size of the data."""
    config, basis, given = resolver.start.module.config, resolver.basis, dict(resolver.given)
    # As many rows as hold --batch-size windows, on average.
    batch = {
        "batch_tokens": rows.row_tokens * max(1, round(problem.options.batch_size * len(rows) / len(rows.windows)))
    }
    chosen = batch | given | ({"steps": 0} if is_probe_alone else {})
    steps = steps_per_epoch(rows, TrainingConfig(epochs=1).updated(chosen).batch_tokens)
    adapted = partial(
        presets.adapted_recipe, steps_per_epoch=steps, given=chosen, pace=pace, freeze=problem.options.freeze
    )
    trainings = {size: adapted(preset) for size, preset in presets.RECIPES.items()}
    by_size = {
        size: Recipe(config, training, _options(resolver, problem, training, steps))
        for size, training in trainings.items()
    }
    usual = presets.preset_for(
        resolver.start.params, config.vocab_size * getattr(config, "of_embeddings", config).width
    )
    recipe = resolver.recipe(
        by_size, metrics, usual=usual, defaults=defaults, continues=False, least_steps=0 if is_probe_alone else 1
    )
    if not basis:
        return recipe

    training = recipe.training
    if resolver.repeated and (given.keys() & {"batch_size", "length"} or basis.inputs.training != inputs.training):
        training = training.updated(batch | given)
    steps = steps_per_epoch(rows, training.batch_tokens)
    return replace(recipe, training=presets.rescheduled(basis.training, training, steps, given))


def _options(resolver: Resolver, problem: Problem, training: TrainingConfig, steps: float) -> Any:
    """A student has no labels to learn by heart."""
    if resolver.teacher:
        return problem.options
    return presets.adapted_options(training, steps, problem, resolver.start.module)
