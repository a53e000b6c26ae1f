"""The compiled steps, over a mesh of all devices: rows are sharded, and parameters replicated."""

from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from tfm.data.batches import Batch, Rows, evaluation_batches
from tfm.training.config import TrainingConfig
from tfm.training.optimizers import make_optimizer
from tfm.training.task import Params, Sums, Task

State = dict[str, Any]  # step, params, optimizer, and average if the weights are averaged


class Evaluator:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.mesh = Mesh(np.array(jax.devices()), ("rows",))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.by_row = NamedSharding(self.mesh, PartitionSpec("rows"))
        self._measure = jax.jit(
            lambda params, batch: (task.sums(params, batch, False), task.weights(batch)),
            in_shardings=(self.replicated, self.by_row),
        )

    def means(self, params: Params, rows: Rows, size: int) -> dict[str, float]:
        """Each of the task's sums over `rows`, divided by its weight. A sum of no weight is left out."""
        sums: dict[str, float] = defaultdict(float)
        weights: dict[str, float] = defaultdict(float)
        params = jax.device_put(params, self.replicated)
        for batch in evaluation_batches(rows, min(size, len(rows)), self.mesh.size):
            for total, part in zip((sums, weights), self._measure(params, batch), strict=True):
                for name, value in part.items():
                    total[name] += float(value)
        return {name: sums[name] / weights[name] for name in sums if weights[name]}


class Stepper(Evaluator):
    def __init__(self, task: Task, config: TrainingConfig) -> None:
        super().__init__(task)
        self.config, self.optimizer = config, make_optimizer(config)
        self.batch_rows = min(max(1, config.batch_tokens // task.train.row_tokens), len(task.train))
        self.row_multiple = self.mesh.size * config.accumulate
        self.update = jax.jit(
            self._update,
            in_shardings=(self.replicated, self.by_row, self.replicated),
            out_shardings=self.replicated,
            donate_argnums=0,
        )

    def new_state(self, params: Params | None = None) -> State:
        return jax.jit(self._new_state, out_shardings=self.replicated)(params)

    def state_shapes(self) -> State:
        shapes = jax.eval_shape(self._new_state, None)
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.replicated), shapes)

    def gradients(self, params: Params, batch: Batch) -> tuple[Float[Array, ""], Params]:
        """The objective on `batch`, and its gradient."""
        weights = self.task.weights(batch)

        def objective(params: Params, part: Batch) -> Array:
            sums = self.task.sums(params, part, True)
            return jnp.stack([sums[name] / jnp.maximum(weights[name], 1) for name in self.task.losses]).sum()

        if self.config.accumulate == 1:
            return jax.value_and_grad(objective)(params, batch)

        def add(total: Any, part: Batch) -> tuple[Any, None]:
            return optax.tree.add(total, jax.value_and_grad(objective)(params, part)), None

        # Each part takes every Nth row, so that no row leaves its device.
        parts = jax.tree.map(lambda x: x.reshape(-1, self.config.accumulate, *x.shape[1:]).swapaxes(0, 1), batch)
        return jax.lax.scan(add, (jnp.zeros(()), optax.tree.zeros_like(params)), parts)[0]

    def _trained(self, tree: Params) -> Params:
        """None stands for each frozen parameter, which so has no optimizer state and no weight decay."""
        return jax.tree.map_with_path(lambda path, x: x if self.task.trains(tuple(k.key for k in path)) else None, tree)

    def _new_state(self, params: Params | None) -> State:
        if params is None:
            params = self.task.init(jax.random.key(self.config.seed))
        state = {
            "step": jnp.zeros((), jnp.int32),
            "params": params,
            "optimizer": self.optimizer.init(self._trained(params)),
        }
        return state | ({"average": params} if self.config.average else {})

    def _update(self, state: State, batch: Batch, rate: Float[Array, ""]) -> tuple[State, Sums]:
        loss, gradients = self.gradients(state["params"], batch)
        gradients, trained = self._trained(gradients), self._trained(state["params"])
        direction, optimizer = self.optimizer.update(gradients, state["optimizer"], trained)
        params = jax.tree.map(lambda p, d: p if d is None else p - rate * d, state["params"], direction)
        new = {"step": state["step"] + 1, "params": params, "optimizer": optimizer}
        if self.config.average:
            # The window grows with the run, so that the random first weights are soon forgotten.
            share = jnp.maximum(1 - self.config.average, 9 / (state["step"] + 9))
            new["average"] = optax.incremental_update(params, state["average"], share)
        return new, {"loss": loss, "gradient_norm": optax.tree.norm(gradients)}


def final_params(state: State) -> Params:
    """The weights that are validated and used."""
    return state.get("average", state["params"])
