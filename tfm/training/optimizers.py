"""Optimizers and rate schedules. The rate is an argument of each step, so that it can change without compiling."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array

from tfm.errors import UserError
from tfm.runtime.devices import Params, parameter_path
from tfm.training.config import TrainingConfig
from tfm.training.digests import is_key, without_keys
from tfm.training.hooks import OwnOptimizer
from tfm.training.muon import muon


class Optimizer(NamedTuple):
    init: Callable[[Params], Any]
    update: Callable[[Params, Any, Params, Array], tuple[Params, Any]]  # (gradients, state, params, rate)


def stock_optimizer(config: TrainingConfig, sharing: Mesh | None) -> Optimizer:
    transformation = make_optimizer(config, sharing)

    def update(gradients: Params, state: Any, params: Params, rate: Array) -> tuple[Params, Any]:
        direction, state = transformation.update(gradients, state, params)
        return optax.tree.scale(-rate, direction), state

    return Optimizer(transformation.init, update)


def own_optimizer(make: OwnOptimizer, config: TrainingConfig) -> Optimizer:
    """It is made anew inside each step, from that step's rate. Its state is kept as a plain list of arrays."""

    def at(rate: Any) -> optax.GradientTransformation:
        try:
            transformation = make(rate)
        except jax.errors.ConcretizationTypeError as error:
            raise UserError(
                "optimizer gets each step's rate as a traced array, so it cannot build a schedule of it or branch on "
                "it; pass the rate on as it is, and give schedule=lambda step, steps: ..."
            ) from error
        if not (hasattr(transformation, "init") and hasattr(transformation, "update")):
            raise UserError(f"optimizer must give an Optax transformation, and gave a {type(transformation).__name__}")
        plain = optax.GradientTransformation(transformation.init, transformation.update)
        return optax.chain(_clip(config.clip_norm), plain)

    def stored(state: Any) -> list[Array]:
        return [without_keys(x) for x in jax.tree.leaves(state)]

    def first_state(params: Params) -> Any:
        return at(jnp.float32(1)).init(params)

    def update(gradients: Params, arrays: list[Array], params: Params, rate: Array) -> tuple[Params, Any]:
        shapes, structure = jax.tree.flatten(jax.eval_shape(first_state, params))
        leaves = [jax.random.wrap_key_data(x) if is_key(like) else x for x, like in zip(arrays, shapes, strict=True)]
        state = _with_rate(jax.tree.unflatten(structure, leaves), at(rate), params)
        updates, state = at(rate).update(gradients, state, params)
        return updates, stored(state)

    return Optimizer(lambda params: stored(first_state(params)), update)


def _with_rate(state: Any, transformation: optax.GradientTransformation, params: Params) -> Any:
    """`optax.inject_hyperparams` keeps its rate in the state, where the first step's would stay for good."""

    def is_injected(x: Any) -> bool:
        return hasattr(x, "hyperparams")

    def refreshed(old: Any, new: Any) -> Any:
        return old._replace(hyperparams=new.hyperparams) if is_injected(old) else old

    return jax.tree.map(refreshed, state, transformation.init(params), is_leaf=is_injected)


def make_optimizer(config: TrainingConfig, sharing: Mesh | None = None) -> optax.GradientTransformation:
    """Gives the direction to descend in, at a rate of 1. The devices of `sharing` divide Muon's work."""

    def at_own_rate(path: Any, direction: Array) -> Array:
        return config.embedding_rate * direction if parameter_path(path).endswith("embedding/table") else direction

    direction = optax.scale_by_adam(config.beta1, config.beta2, config.epsilon)
    if config.optimizer == "muon":
        direction = optax.partition({"muon": muon(config.momentum, sharing), "adam": direction}, _labels)
    return optax.chain(
        _clip(config.clip_norm),
        direction,
        optax.add_decayed_weights(config.weight_decay, lambda params: jax.tree.map(lambda p: p.ndim > 1, params)),
        optax.stateless(lambda found, _: jax.tree.map_with_path(at_own_rate, found)),
    )


def _clip(most: float) -> optax.GradientTransformation:
    """Optax's own divides each gradient, which XLA makes a pass of its own. A factor joins the optimizer's passes."""
    if not most:
        return optax.identity()
    return optax.stateless(lambda found, _: optax.tree.scale(most / jnp.maximum(optax.tree.norm(found), most), found))


def _labels(params: Params) -> Params:
    return jax.tree.map_with_path(
        lambda path, p: "muon" if parameter_path(path[-1:]) == "kernel" and p.ndim == 2 else "adam", params
    )


def learning_rate(config: TrainingConfig, step: int, total: int) -> float:
    """The rate of update number `step`, counted from 1, in a run of `total`."""
    if config.schedule == "inverse-sqrt":
        warmup = max(config.warmup_steps, 1)
        return config.learning_rate * min(step / warmup, math.sqrt(warmup / step))
    warmup = max(min(config.warmup_steps, total // 4), 1)
    if config.schedule == "cosine" and step > warmup:
        return config.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (total + 1 - warmup))) / 2
    decay_start = max(warmup, total * (1 - config.decay_fraction))
    return float(np.interp(step, [0, warmup, decay_start, total + 1], [0, 1, 1, 0])) * config.learning_rate
