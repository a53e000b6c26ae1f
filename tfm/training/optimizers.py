"""Optimizers and rate schedules. The rate is an argument of each step, so that it can change without compiling."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tfm.runtime.devices import Params
from tfm.training.config import TrainingConfig


def make_optimizer(config: TrainingConfig) -> optax.GradientTransformation:
    """Gives the direction to descend in, at a rate of 1."""
    direction = optax.scale_by_adam(config.beta1, config.beta2, config.epsilon)
    if config.optimizer == "muon":
        direction = optax.partition({"muon": _muon(), "adam": direction}, _labels)
    return optax.chain(
        _clip(config.clip_norm) if config.clip_norm else optax.identity(),
        direction,
        optax.add_decayed_weights(config.weight_decay, lambda params: jax.tree.map(lambda p: p.ndim > 1, params)),
    )


def _clip(most: float) -> optax.GradientTransformation:
    """Optax's own divides each gradient, which XLA makes a pass of its own. A factor joins the optimizer's passes."""
    return optax.stateless(lambda found, _: optax.tree.scale(most / jnp.maximum(optax.tree.norm(found), most), found))


def _labels(params: Params) -> Params:
    return jax.tree.map_with_path(
        lambda path, p: "muon" if path[-1].key == "kernel" and p.ndim == 2 else "adam", params
    )


def _muon() -> optax.GradientTransformation:
    """Scaled to the size of a typical Adam update (Liu et al. 2025), so that one rate suits both."""
    matrix = optax.contrib.MuonDimensionNumbers()
    return optax.chain(
        optax.contrib.scale_by_muon(weight_dimension_numbers=lambda params: jax.tree.map(lambda _: matrix, params)),
        optax.stateless_with_tree_map(lambda update, _: update * 0.2 * math.sqrt(max(update.shape))),
    )


def learning_rate(config: TrainingConfig, step: int, total: int) -> float:
    """The rate of update number `step`, counted from 1, in a run of `total`."""
    if config.schedule == "inverse-sqrt":
        warmup = max(config.warmup_steps, 1)
        return config.learning_rate * min(step / warmup, math.sqrt(warmup / step))
    warmup = max(min(config.warmup_steps, total // 4), 1)
    decay_start = max(warmup, total * (1 - config.decay_fraction))
    return float(np.interp(step, [0, warmup, decay_start, total + 1], [0, 1, 1, 0])) * config.learning_rate
