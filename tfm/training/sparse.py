"""The update for tables of which a batch reads a few rows. It costs what the batch does, whatever their size."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from tfm.config import option
from tfm.data.batches import Batch
from tfm.devices import ROWS
from tfm.training.config import TrainingConfig
from tfm.training.parallel import State
from tfm.training.step import Stepper
from tfm.training.task import Params, Sums

# The fields of `TrainingConfig` that this update has no use for.
UNUSED = (
    *("beta1", "beta2", "epsilon", "weight_decay", "clip_norm", "average"),
    *("remat", "attention", "accumulate", "best_metric"),
)


@dataclass(frozen=True, kw_only=True)
class SparseConfig(TrainingConfig):
    optimizer: Literal["adagrad"] = option("adagrad", "With one sum of squares for each row.")  # type: ignore[assignment]
    dtype: Literal["float32"] = option("float32", "There are no large products to gain from less.")


class SparseStepper(Stepper):
    """For a task that has `rows_read`. Devices exchange the rows' gradients, and never a table's."""

    def gradients(self, params: Params, batch: Batch) -> Any:
        weights = jax.lax.psum(self.task.weights(batch), ROWS)
        loss, gradients = jax.value_and_grad(self._objective)(self._read(params, batch), batch, weights)
        return jax.lax.psum(loss, ROWS), jax.lax.all_gather((self.task.rows_read(batch), gradients), ROWS, tiled=True)

    def _new_optimizer(self, params: Params) -> Any:
        return jax.tree.map(lambda table: jnp.zeros(len(table)), params)

    def _apply(self, state: State, found: Any, rate: Float[Array, ""]) -> tuple[State, Sums]:
        """AdaGrad (Duchi et al. 2011). A row that a batch reads several times gets each of those gradients."""
        loss, (rows, gradients) = found

        def add_squares(squares: Array, rows: Array, gradient: Array) -> Array:
            return squares.at[rows].add(jnp.square(gradient).mean(axis=-1))

        def move(table: Array, squares: Array, rows: Array, gradient: Array) -> Array:
            return table.at[rows].add(-rate * jax.lax.rsqrt(squares[rows] + 1e-30)[..., None] * gradient)

        squares = jax.tree.map(add_squares, state["optimizer"], rows, gradients)
        params = jax.tree.map(move, state["params"], squares, rows, gradients)
        new = {"step": state["step"] + 1, "params": params, "optimizer": squares}
        return new, {"loss": loss, "gradient_norm": optax.tree.norm(gradients)}


def stepper_for(task: Any, config: TrainingConfig) -> Stepper:
    return (SparseStepper if isinstance(config, SparseConfig) else Stepper)(task, config)
