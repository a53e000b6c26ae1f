"""The update for tables of which a batch reads a few rows. It costs what the batch does, whatever their size."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from tfm.data.datasets.batches import Batch
from tfm.errors import UserError
from tfm.runtime.devices import Params
from tfm.runtime.target import Target
from tfm.training.config import SparseConfig, TrainingConfig
from tfm.training.hooks import OwnOptimizer
from tfm.training.sharding import State
from tfm.training.step import Results, Stepper

# SGD takes this share of the rate, so that one rate suits both optimizers: 0.2 gives word2vec's own 0.025.
SGD_SHARE = 1 / 8
# A batch adds up hundreds of steps for the commonest words, which would overshoot. Past this sum of squares, a row's
# rate falls as AdaGrad's does.
SGD_SQUARES = 1e4


class SparseStepper(Stepper):
    """For a task that has `rows_read`. Devices exchange the rows' gradients, and never a table's."""

    def gradients(self, params: Params, batch: Batch) -> Any:
        weights = self.layout.total(self.task.weights(batch))
        measure = jax.value_and_grad(self.objective, has_aux=True)
        (loss, _), gradients = measure(self.looked_up(params, batch), batch, weights)
        everywhere = jax.lax.all_gather((self.task.rows_read(batch), gradients), self.layout.axes, tiled=True)
        return self.layout.total(loss), weights["loss"], *everywhere

    def new_optimizer(self, params: Params) -> Any:
        return jax.tree.map(lambda table: jnp.zeros(len(table)), params)

    def apply(self, state: State, found: Any, rate: Float[Array, ""]) -> tuple[State, Results]:
        """AdaGrad (Duchi et al. 2011) or SGD. A row that a batch reads several times gets each of those gradients."""
        loss, examples, rows, gradients = found
        results = Results(loss, optax.tree.norm(gradients), {})
        least = 1e-30
        if self.config.optimizer == "sgd":  # a step for each example, not for their mean
            gradients, least = optax.tree.scale(examples, gradients), SGD_SQUARES
            rate *= SGD_SHARE * SGD_SQUARES**0.5

        def add_squares(squares: Array, rows: Array, gradient: Array) -> Array:
            return squares.at[rows].add(jnp.square(gradient).mean(axis=-1))

        def move(table: Array, squares: Array, rows: Array, gradient: Array) -> Array:
            return table.at[rows].add(-rate * jax.lax.rsqrt(squares[rows] + least)[..., None] * gradient)

        squares = jax.tree.map(add_squares, state["optimizer"], rows, gradients)
        params = jax.tree.map(move, state["params"], squares, rows, gradients)
        return {"step": state["step"] + 1, "params": params, "optimizer": squares}, results


def stepper_for(
    task: Any, config: TrainingConfig, target: Target, own: OwnOptimizer | None = None, identity: Any = None
) -> Stepper:
    if not isinstance(config, SparseConfig):
        return Stepper(task, config, target, own, identity)
    if own:
        raise UserError("word vectors update only the rows that a batch reads, which Optax cannot; leave out optimizer")
    return SparseStepper(task, config, target, identity=identity)
