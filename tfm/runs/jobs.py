"""A run whose data is ready: its plan, and its training."""

import dataclasses
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tfm.data.datasets.mixture import Mixture
from tfm.kernels.choice import require_kernel
from tfm.runtime import cluster
from tfm.runtime.console import say, warn
from tfm.runtime.devices import Params
from tfm.runtime.hardware import device_memory
from tfm.runtime.paths import Path
from tfm.runs.resuming import resume
from tfm.runs.setup import Setup
from tfm.training.budget import total_steps
from tfm.training.config import TrainingConfig
from tfm.training.loop import Trainer
from tfm.runs.own_parts import require_optimizer
from tfm.training.planning import Plan, first_plan, fitting_plan
from tfm.runs.folder import Settings
from tfm.training.sparse import stepper_for
from tfm.training.step import steps_per_epoch
from tfm.training.task import Task

AnyTask = TypeVar("AnyTask", bound=Task)


@dataclasses.dataclass(frozen=True)
class Job(Generic[AnyTask]):
    """A run whose data is ready. Nothing but its cache has been written yet."""

    setup: Setup
    task: AnyTask
    settings: Settings
    params: Params | None
    save_files: Callable[[Path], None]
    mixture: Mixture | None = None

    @property
    def training(self) -> TrainingConfig:
        return self.setup.training

    @property
    def steps_per_epoch(self) -> float:
        return steps_per_epoch(self.task.train, self.training.batch_tokens)

    def plan(self) -> Plan:
        """Compiles the step, in the form that fits the devices of every process."""
        return fitting_plan(self._first_plan(), self.training)

    def _first_plan(self) -> Plan:
        setup = self.setup
        cluster.together(
            lambda: require_kernel(self.training.attention, setup.target, setup.model, self.training.dtype)
        )
        memory = min(cluster.gather(device_memory(setup.target)))
        return first_plan(self.task, setup.training, setup.target, memory, setup.request.hooks.optimizer)

    def dry_run(self) -> dict[str, Any]:
        plan = self.plan()
        for note in self.setup.notes:
            say(note)
        steps = total_steps(self.training, self.steps_per_epoch)
        return {"steps": steps, "attention": self.setup.attention} | plan.summary()

    def fit(self, started: float) -> None:
        setup, run, lock = self.setup, self.setup.run, self.setup.request.lock
        self._record_optimizer()
        if setup.part_digests:
            self.settings["digests"] = setup.part_digests
        cluster.together(lock.require)
        progress = resume(setup, self.task, self.settings, started)
        if progress is None:
            return
        say("compiling the step")
        first, make_state = self._first_plan(), None
        if first.state_fits and not progress.step:
            with first.stepper.compiling():
                make_state = first.stepper.state_maker(self.params)
        plan = fitting_plan(first, self.training)
        plan.require_fit()

        def begin() -> None:
            if cluster.is_leader():
                lock.require()
                run.write_settings(self.settings)
                if not setup.earlier:
                    self.save_files(run.folder)

        cluster.together(begin)
        trainer = Trainer(plan.stepper, run, lock, progress, started, self.mixture, setup.request.hooks)
        trainer.fit(make_state, *setup.notes, plan.describe(setup.training))

    def _record_optimizer(self) -> None:
        setup = self.setup
        if own := setup.request.hooks.optimizer:
            self.settings["hooks"]["update"] = stepper_for(
                self.task, self.training, setup.target, own
            ).digest_optimizer()
        if setup.earlier:
            require_optimizer(setup.run.folder, setup.earlier, self.settings)
        if own and (repeated := setup.request.repeated):
            first = repeated.settings.get("hooks", {}).get("update")
            if first not in (None, self.settings["hooks"]["update"]):
                warn(f"this optimizer's update differs from that in the run of {repeated.path}")
