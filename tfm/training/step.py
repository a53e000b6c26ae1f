"""The compiled step: the gradient of a task's objective on all devices, and the update."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from tfm.data.datasets.batches import Batch, Rows, evaluation_batches
from tfm.runtime.absent import compile_for
from tfm.runtime.devices import Params
from tfm.runtime.target import Target
from tfm.runtime.traces import kept, shapes_of
from tfm.training.config import TrainingConfig
from tfm.training.digests import digest_program
from tfm.training.evaluation import Evaluator, Sums
from tfm.training.fsdp import FullySharded
from tfm.training.hooks import OwnOptimizer
from tfm.training.optimizers import own_optimizer, stock_optimizer
from tfm.training.sharding import DataParallel, Pmapped, SharedUpdate, State
from tfm.training.task import Task
from tfm.training.trainable import Trainable

# No program depends on these, so runs that differ only in them share their programs.
NOT_TRACED = dict.fromkeys(("steps", "learning_rate", "warmup_steps", "log_every", "eval_every", "checkpoint_every"), 1)


class Results(NamedTuple):
    """Of a step. Each of the `reported` is a sum and its weight."""

    loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]
    reported: dict[str, tuple[Array, Array]]


def batch_rows(rows: Rows, tokens: int) -> int:
    return min(max(1, tokens // rows.row_tokens), len(rows))


def steps_per_epoch(rows: Rows, tokens: int) -> float:
    return len(rows) / batch_rows(rows, tokens)


def parallelism(config: TrainingConfig, target: Target) -> type[DataParallel]:
    if config.fsdp or config.pmap:
        return FullySharded if config.fsdp else Pmapped
    # Muon multiplies whole matrices, and a sparse update reads rows from anywhere in a table.
    # Frozen weights would be gathered at each step for nothing.
    is_sliced = config.optimizer == "adamw" and config.trainable is None
    return SharedUpdate if is_sliced and _cores_share_update(config, target) else DataParallel


def _cores_share_update(config: TrainingConfig, target: Target) -> bool:
    """The cores of one CPU exchange arrays sooner than they would all make the same update."""
    return target.platform == "cpu" and jax.process_count() == 1 and not config.fsdp and not config.pmap


class Stepper:
    def __init__(
        self, task: Task, config: TrainingConfig, target: Target, own: OwnOptimizer | None = None, identity: Any = None
    ) -> None:
        """`identity` is a value that settles the task, by which its traces can be kept for a later command."""
        self.task, self.config, self._identity = task, config, identity
        sharing = target.mesh if _cores_share_update(config, target) else None
        self.optimizer = own_optimizer(own, config) if own else stock_optimizer(config, sharing)
        self.batch_rows = batch_rows(task.train, config.batch_tokens)
        self.accumulate = config.accumulate or 1
        self.row_multiple = target.count * self.accumulate
        params = shapes_of(task.init, self._identity_of("init"))
        self.trainable = Trainable(task, params, config.trainable)
        self.shapes = jax.eval_shape(self._new_state, params)
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(self.shapes["params"]))
        layout = parallelism(config, target)
        self.layout = layout(self.gradients, self.apply, self.shapes, target, self._identity_of("step"))

    @cached_property
    def evaluator(self) -> Evaluator:
        def sums(params: Params, batch: Batch) -> Sums:
            return self.task.sums(self.looked_up(params, batch), batch, training=False)

        return Evaluator(sums, self.task.weights, self._identity_of("validation"), self.layout.target.local)

    @cached_property
    def compiled(self) -> Any:
        """The program of `update`, which can be made with no state and no device."""
        return compile_for(self.layout.target, self._lowered())

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """XLA makes `compiled` on another thread, beside the work that is done inside."""
        with ThreadPoolExecutor(1) as thread:
            program = thread.submit(self._lowered().compile)
            yield
            self.compiled = program.result()

    def _identity_of(self, program: str) -> Any:
        return self._identity and (self._identity, self.config.updated(NOT_TRACED), program)

    def _lowered(self) -> Any:
        rows = self.batch_rows + -self.batch_rows % self.row_multiple
        one_row = next(evaluation_batches(self.task.train, 1, 1))
        batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), one_row)
        return self.layout.step.lower(self.shapes, batch, np.float32(0))

    def update(self, state: State, batch: Batch, rate: float) -> tuple[State, Results]:
        """`batch` is this process's rows. The old state is donated."""
        return self.layout.run(self.compiled, state, batch, rate)

    def state_maker(self, params: Params | None = None) -> Callable[[], State]:
        """Of a fresh run, whose first weights are `params`. Without them, the task draws its own."""
        return self.layout.maker(kept(self._new_state, self._identity_of("state")), params)

    def new_state(self, params: Params | None = None) -> State:
        return self.state_maker(params)()

    def gradients(self, params: Params, batch: Batch) -> Any:
        """Given one device's rows: the objective on the whole batch with what is reported, and its gradient."""
        weights = self.layout.total(self.task.weights(batch))
        trainable = self.trainable.of(params)

        @partial(jax.value_and_grad, has_aux=True)
        def measure(trainable: Params, micro_batch: Batch) -> tuple[Array, Sums]:
            whole = jax.tree.map(lambda frozen, trained: frozen if trained is None else trained, params, trainable)
            return self.objective(whole, micro_batch, weights)

        def accumulate(gradients: Params, micro_batch: Batch) -> tuple[Params, Any]:
            measured, more = measure(trainable, micro_batch)
            return optax.tree.add(gradients, more), measured

        if self.accumulate == 1:
            measured, gradients = measure(trainable, batch)
        else:
            micro_batches = jax.tree.map(lambda x: x.reshape(self.accumulate, -1, *x.shape[1:]), batch)
            gradients, parts = jax.lax.scan(accumulate, optax.tree.zeros_like(trainable), micro_batches)
            measured = jax.tree.map(jnp.sum, parts)
        (loss, sums), gradients = self.layout.total((measured, gradients))
        return (loss, {name: (sums[name], weights[name]) for name in sums}), gradients

    def digest_optimizer(self) -> str:
        params = jax.eval_shape(self.trainable.of, self.shapes["params"])
        return digest_program(self.optimizer.update, params, self.shapes["optimizer"], params, np.float32(0))

    def objective(self, params: Params, micro_batch: Batch, weights: Sums) -> tuple[Array, Sums]:
        """With the sums that are reported."""
        sums = self.task.sums(params, micro_batch, training=True)
        means = [sums[name] / jnp.where(weights[name] > 0, weights[name], 1) for name in sums if name.endswith("loss")]
        return jnp.stack(means).sum(), {name: sums[name] for name in sums if self.task.reports(name)}

    def looked_up(self, params: Params, batch: Batch) -> Params:
        """For a sparse task, the entries of its tables that the batch reads."""
        indices = self.task.rows_read(batch)
        return params if indices is None else jax.tree.map(lambda table, some: table[some], params, indices)

    def new_optimizer(self, params: Params) -> Any:
        return self.optimizer.init(self.trainable.of(params))

    def _new_state(self, params: Params | None) -> State:
        if params is None:
            params = self.task.give_head_start(self.task.init(jax.random.key(self.config.seed)))
        state = {"step": jnp.zeros((), jnp.int32), "params": params, "optimizer": self.new_optimizer(params)}
        return state | ({"average": params} if self.config.average else {})

    def apply(self, state: State, found: Any, rate: Float[Array, ""]) -> tuple[State, Results]:
        (loss, reported), gradients = found
        trainable = self.trainable.of(state["params"])
        updates, optimizer = self.optimizer.update(gradients, state["optimizer"], trainable, rate)
        params = self.trainable.updated(state["params"], updates)
        new = {"step": state["step"] + 1, "params": params, "optimizer": optimizer}
        if self.config.average:
            # The window grows with the run, so that the random first weights are soon forgotten.
            share = jnp.maximum(1 - self.config.average, 9 / (state["step"] + 9))
            average = optax.incremental_update(params, state["average"], share)
            new["average"] = self.trainable.unless_frozen(average, params)
        new = jax.tree.map(lambda x, old: x.astype(old.dtype), new, state)  # a user's parameters may be of any type
        return new, Results(loss, optax.tree.norm(gradients), reported)


def final_params(state: State) -> Params:
    """The weights that are validated and used."""
    return state.get("average", state["params"])
