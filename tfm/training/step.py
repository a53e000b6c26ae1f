"""The compiled step: the gradient of a task's objective on all devices, and the update."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from tfm.data.datasets.batches import Batch, Rows, evaluation_batches
from tfm.runtime.devices import Params
from tfm.runtime.target import Target
from tfm.training.config import TrainingConfig
from tfm.training.evaluation import Evaluator, Sums
from tfm.training.fsdp import FullySharded
from tfm.training.optimizers import make_optimizer
from tfm.training.sharding import DataParallel, Pmapped, SharedUpdate, State
from tfm.training.task import Task


def batch_rows(rows: Rows, tokens: int) -> int:
    return min(max(1, tokens // rows.row_tokens), len(rows))


def steps_per_epoch(rows: Rows, tokens: int) -> float:
    return len(rows) / batch_rows(rows, tokens)


def parallelism(config: TrainingConfig, target: Target) -> type[DataParallel]:
    if config.fsdp or config.pmap:
        return FullySharded if config.fsdp else Pmapped
    one_cpu = target.platform == "cpu" and jax.process_count() == 1
    # Muon multiplies whole matrices, and a sparse update reads rows from anywhere in a table.
    return SharedUpdate if one_cpu and config.optimizer == "adamw" else DataParallel


class Stepper:
    def __init__(self, task: Task, config: TrainingConfig, target: Target) -> None:
        self.task, self.config = task, config
        self.optimizer = make_optimizer(config)
        self.evaluator = Evaluator(
            lambda params, batch: task.sums(self._looked_up(params, batch), batch, False), task.weights
        )
        self.batch_rows = batch_rows(task.train, config.batch_tokens)
        self.accumulate = config.accumulate or 1
        self.row_multiple = target.count * self.accumulate
        self.shapes = jax.eval_shape(self._new_state, None)
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(self.shapes["params"]))
        self.layout = parallelism(config, target)(self.gradients, self._apply, self.shapes, target)

    @cached_property
    def compiled(self) -> Any:
        """The program of `update`, which can be made with no state and no device."""
        rows = self.batch_rows + -self.batch_rows % self.row_multiple
        one_row = next(evaluation_batches(self.task.train, 1, 1))
        batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), one_row)
        return self.layout.step.lower(self.shapes, batch, np.float32(0)).compile()

    def update(self, state: State, batch: Batch, rate: float) -> tuple[State, Sums]:
        """`batch` is this process's rows. The old state is donated."""
        return self.layout.run(self.compiled, state, batch, rate)

    def new_state(self, params: Params | None = None) -> State:
        return self.layout.make(self._new_state, params)

    def gradients(self, params: Params, batch: Batch) -> tuple[Float[Array, ""], Params]:
        """Given one device's rows, the objective on the whole batch, and its gradient."""
        weights = self.layout.total(self.task.weights(batch))
        trainable = self._trainable(params)

        @jax.value_and_grad
        def loss_and_gradients(trainable: Params, micro_batch: Batch) -> Array:
            whole = jax.tree.map(lambda frozen, trained: frozen if trained is None else trained, params, trainable)
            return self._objective(whole, micro_batch, weights)

        def accumulate(total: Any, micro_batch: Batch) -> tuple[Any, None]:
            return optax.tree.add(total, loss_and_gradients(trainable, micro_batch)), None

        if self.accumulate == 1:
            total = loss_and_gradients(trainable, batch)
        else:
            micro_batches = jax.tree.map(lambda x: x.reshape(self.accumulate, -1, *x.shape[1:]), batch)
            zeros = jnp.zeros(()), optax.tree.zeros_like(trainable)
            total, _ = jax.lax.scan(accumulate, zeros, micro_batches)
        return self.layout.total(total)

    def _objective(self, params: Params, micro_batch: Batch, weights: Sums) -> Array:
        sums = self.task.sums(params, micro_batch, training=True)
        return jnp.stack([sums[name] / jnp.maximum(weights[name], 1) for name in self.task.losses]).sum()

    def _looked_up(self, params: Params, batch: Batch) -> Params:
        """For a sparse task, the entries of its tables that the batch reads."""
        indices = self.task.rows_read(batch)
        return params if indices is None else jax.tree.map(lambda table, some: table[some], params, indices)

    def _new_optimizer(self, params: Params) -> Any:
        return self.optimizer.init(self._trainable(params))

    def _trainable(self, params: Params) -> Params:
        """None stands for each frozen parameter, which so has no gradient, optimizer state or weight decay."""

        def trainable(path: Any, x: Array) -> Array | None:
            trains = self._trains(path)
            if isinstance(trains, bool):
                return x if trains else None
            return x[trains]

        return jax.tree.map_with_path(trainable, params)

    def _apply_update(self, path: Any, x: Array, update: Array | None) -> Array:
        trains = self._trains(path)
        if isinstance(trains, bool):
            return x + update if update is not None else x
        return x.at[trains].add(update, indices_are_sorted=True, unique_indices=True)

    def _trains(self, path: Any) -> Any:
        """Whether a parameter is trained, or the indices of its entries that are."""
        return self.task.trains(tuple(entry.key for entry in path if isinstance(entry, jax.tree_util.DictKey)))

    def _new_state(self, params: Params | None) -> State:
        if params is None:
            params = self.task.init(jax.random.key(self.config.seed))
        state = {"step": jnp.zeros((), jnp.int32), "params": params, "optimizer": self._new_optimizer(params)}
        return state | ({"average": params} if self.config.average else {})

    def _apply(
        self, state: State, loss_and_gradients: tuple[Array, Params], rate: Float[Array, ""]
    ) -> tuple[State, Sums]:
        loss, gradients = loss_and_gradients
        direction, optimizer = self.optimizer.update(gradients, state["optimizer"], self._trainable(state["params"]))
        params = jax.tree.map_with_path(self._apply_update, state["params"], optax.tree.scale(-rate, direction))
        new = {"step": state["step"] + 1, "params": params, "optimizer": optimizer}
        if self.config.average:
            # The window grows with the run, so that the random first weights are soon forgotten.
            share = jnp.maximum(1 - self.config.average, 9 / (state["step"] + 9))
            new["average"] = optax.incremental_update(params, state["average"], share)
        return new, {"loss": loss, "gradient_norm": optax.tree.norm(gradients)}


def final_params(state: State) -> Params:
    """The weights that are validated and used."""
    return state.get("average", state["params"])
