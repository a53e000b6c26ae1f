"""A run whose data is ready, and the plan of its step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tfm.data.datasets.batches import Mixture
from tfm.kernels.choice import Choice, require_kernel
from tfm.runs.spec import RunSpec
from tfm.runtime import cluster
from tfm.runtime.console import say
from tfm.runtime.devices import Params
from tfm.runtime.hardware import device_memory
from tfm.runtime.paths import Path
from tfm.runtime.target import Target
from tfm.runtime.workers import usable_cores
from tfm.training.config import SparseConfig
from tfm.training.hooks import OwnOptimizer
from tfm.training.planning import Plan, first_plan, fitting_plan
from tfm.training.progress import total_steps
from tfm.training.step import batch_rows, steps_per_epoch
from tfm.training.task import Task

AnyTask = TypeVar("AnyTask", bound=Task)
WIDE = 768  # features
SHARED_BATCH, PART_A_CORE = 1024, 512  # tokens


@dataclass(frozen=True)
class Job(Generic[AnyTask]):
    """What a task's `prepare` gives. Nothing but the cache has been written yet."""

    spec: RunSpec
    task: AnyTask
    params: Params | None  # the first ones; without them the task draws its own
    save_files: Callable[[Path], None]  # writes what the folder needs beside the spec, such as the tokenizer
    kernels: Choice | None = None
    mixture: Mixture | None = None
    remarks: Sequence[str] = ()
    review: Callable[[Any], None] | None = None  # says the last lines, given the finished model

    @property
    def steps_per_epoch(self) -> float:
        return steps_per_epoch(self.task.train, self.spec.training.batch_tokens)

    @property
    def notes(self) -> list[str]:
        """For the first lines of the run."""
        kernels = self.kernels.notes if self.kernels else []
        mixture = [self.mixture.describe()] if self.mixture else []
        return [*kernels, *mixture, *self.remarks]

    def first_plan(self, target: Target, optimizer: OwnOptimizer | None = None) -> Plan:
        training = self.spec.training
        if target.of_cores and not self._gains_from_core_devices:
            target = target.first
            training = training.updated({"accumulate": training.accumulate or self._parts_on_a_cpu})
        with cluster.in_step():
            require_kernel(training.attention, target, self.spec.model, training.dtype)
        memory = min(cluster.gather(device_memory(target)))
        return first_plan(self.task, training, target, memory, optimizer, self.spec.identity)

    @property
    def _is_dense(self) -> bool:
        """Whether it is a stock model that multiplies rows of tokens by all its weights."""
        return self.task.unit == "tokens" and not isinstance(self.spec.training, SparseConfig)

    @property
    def _parts_on_a_cpu(self) -> int:
        """A wide model's step is no slower in parts, and the first is quicker, since it has less memory to touch.

        Parts have gradients of their own, so two would save too little. Unequal ones would be padded.
        """
        if not self._is_dense or not self.task.splits or self.spec.model.width < WIDE:
            return 1
        rows = batch_rows(self.task.train, self.spec.training.batch_tokens)
        most = rows * self.task.train.row_tokens // (PART_A_CORE * usable_cores())
        return next((parts for parts in range(most, 2, -1) if rows % parts == 0), 1)

    @property
    def _gains_from_core_devices(self) -> bool:
        """A small batch is not worth the exchange of its gradients, and a wide model's operations fill the cores."""
        training = self.spec.training
        if training.fsdp or training.pmap:
            return True
        return self._is_dense and training.batch_tokens >= SHARED_BATCH and self.spec.model.width < WIDE

    def plan(self, target: Target) -> Plan:
        """Compiles the step, in the form that fits the devices of every process."""
        return fitting_plan(self.first_plan(target), self.spec.training)

    def dry_run(self, target: Target) -> dict[str, Any]:
        plan = self.plan(target)
        for note in self.notes:
            say(note)
        steps = total_steps(self.spec.training, self.steps_per_epoch)
        return {"steps": steps, "attention": self.kernels and self.kernels.attention} | plan.summary()
