"""The compiled step: the gradient of a task's objective on all devices, and the update."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from tfm.data.datasets.batches import Batch, Rows, evaluation_batches
from tfm.runtime.devices import Params
from tfm.runtime.target import ROWS, Target
from tfm.training.config import TrainingConfig
from tfm.training.evaluation import Evaluator, Sums
from tfm.training.optimizers import make_optimizer
from tfm.training.sharding import State, parallelism
from tfm.training.task import Task


def batch_rows(rows: Rows, tokens: int) -> int:
    return min(max(1, tokens // rows.row_tokens), len(rows))


def steps_per_epoch(rows: Rows, tokens: int) -> float:
    return len(rows) / batch_rows(rows, tokens)


class Stepper:
    def __init__(self, task: Task, config: TrainingConfig, target: Target) -> None:
        self.task, self.config = task, config
        self.optimizer = make_optimizer(config)
        self.evaluator = Evaluator(
            lambda params, batch: task.sums(self._read(params, batch), batch, False), task.weights
        )
        self.batch_rows = batch_rows(task.train, config.batch_tokens)
        self.accumulate = config.accumulate or 1
        self.row_multiple = target.count * self.accumulate
        self.shapes = jax.eval_shape(self._new_state, None)
        self.layout = parallelism(config, target)(self.gradients, self._apply, self.shapes, target)

    @cached_property
    def compiled(self) -> Any:
        """The program of `update`, which can be made with no state and no device."""
        rows = self.batch_rows + -self.batch_rows % self.row_multiple
        one_row = next(evaluation_batches(self.task.train, 1, 1))
        batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), one_row)
        return self.layout.lower(self.shapes, batch).compile()

    def update(self, state: State, batch: Batch, rate: float) -> tuple[State, Sums]:
        """`batch` is this process's rows. The old state is donated."""
        return self.compiled(state, *self.layout.inputs(batch, rate))

    def new_state(self, params: Params | None = None) -> State:
        return self.layout.make(self._new_state, params)

    def gradients(self, params: Params, batch: Batch) -> tuple[Float[Array, ""], Params]:
        """Given one device's rows, the objective on the whole batch, and its gradient."""
        weights = jax.lax.psum(self.task.weights(batch), ROWS)

        def objective(trained: Params, part: Batch) -> Array:
            return self._objective(jax.tree.map(lambda p, t: p if t is None else t, params, trained), part, weights)

        def add(total: Any, part: Batch) -> tuple[Any, None]:
            return optax.tree.add(total, jax.value_and_grad(objective)(trained, part)), None

        trained = self._trained(params)
        if self.accumulate == 1:
            return jax.lax.psum(jax.value_and_grad(objective)(trained, batch), ROWS)
        parts = jax.tree.map(lambda x: x.reshape(self.accumulate, -1, *x.shape[1:]), batch)
        return jax.lax.psum(jax.lax.scan(add, (jnp.zeros(()), optax.tree.zeros_like(trained)), parts)[0], ROWS)

    def _read(self, params: Params, batch: Batch) -> Params:
        rows = self.task.rows_read(batch)
        return params if rows is None else jax.tree.map(lambda table, some: table[some], params, rows)

    def _objective(self, params: Params, part: Batch, weights: Sums) -> Array:
        sums = self.task.sums(params, part, True)
        return jnp.stack([sums[name] / jnp.maximum(weights[name], 1) for name in self.task.losses]).sum()

    def _new_optimizer(self, params: Params) -> Any:
        return self.optimizer.init(self._trained(params))

    def _trained(self, params: Params) -> Params:
        """None stands for each frozen parameter, which so has no gradient, optimizer state or weight decay."""

        def part(path: Any, x: Array) -> Array | None:
            rows = self._rows(path)
            return (x if rows else None) if isinstance(rows, bool) else x[rows]

        return jax.tree.map_with_path(part, params)

    def _moved(self, path: Any, x: Array, change: Array | None) -> Array:
        if not isinstance(rows := self._rows(path), bool):
            return x.at[rows].add(change, indices_are_sorted=True, unique_indices=True)
        return x if change is None else x + change

    def _rows(self, path: Any) -> Any:
        return self.task.trains(tuple(entry.key for entry in path))

    def _new_state(self, params: Params | None) -> State:
        if params is None:
            params = self.task.init(jax.random.key(self.config.seed))
        state = {"step": jnp.zeros((), jnp.int32), "params": params, "optimizer": self._new_optimizer(params)}
        return state | ({"average": params} if self.config.average else {})

    def _apply(self, state: State, found: tuple[Array, Params], rate: Float[Array, ""]) -> tuple[State, Sums]:
        loss, gradients = found
        direction, optimizer = self.optimizer.update(gradients, state["optimizer"], self._trained(state["params"]))
        params = jax.tree.map_with_path(self._moved, state["params"], optax.tree.scale(-rate, direction))
        new = {"step": state["step"] + 1, "params": params, "optimizer": optimizer}
        if self.config.average:
            # The window grows with the run, so that the random first weights are soon forgotten.
            share = jnp.maximum(1 - self.config.average, 9 / (state["step"] + 9))
            new["average"] = optax.incremental_update(params, state["average"], share)
        return new, {"loss": loss, "gradient_norm": optax.tree.norm(gradients)}


def final_params(state: State) -> Params:
    """The weights that are validated and used."""
    return state.get("average", state["params"])
