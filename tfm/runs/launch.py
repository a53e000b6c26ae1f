"""Takes a run's folder and its hosts, and trains a job there."""

import contextlib
import json
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tfm.data.hashing import short_digest
from tfm.errors import UserError
from tfm.runs import locks
from tfm.runs.command import Command
from tfm.runs.folder import Run
from tfm.runs.jobs import Job
from tfm.runs.resuming import Resumption, require_optimizer, resume
from tfm.runs.spec import History, RunSpec
from tfm.runs.spec_file import to_json
from tfm.runs.store import RunStore
from tfm.runtime import cluster
from tfm.runtime.allocator import keep_freed_memory
from tfm.runtime.console import muted, say, warn
from tfm.runtime.paths import write_whole
from tfm.runtime.process import keep_compiled_programs, use_each_core
from tfm.runtime.target import Target
from tfm.training.loop import Trainer
from tfm.training.planning import fitting_plan
from tfm.training.progress import Progress
from tfm.training.records import METRICS, read_validations, validation_record
from tfm.training.signals import unwinding_on_sigterm
from tfm.training.sparse import stepper_for

Begin = Callable[[], None]  # writes the spec, once nothing is left that could refuse the run


class Site(NamedTuple):
    """Where a command runs."""

    run: Run
    lock: locks.Lock
    target: Target
    started: float  # the `time.monotonic()` from which --minutes counts


@contextlib.contextmanager
def launched(command: Command, started: float | None = None) -> Iterator[Site]:
    """Joins the other processes, and holds the lock of the folder. Only the first process speaks."""
    started = started or time.monotonic()
    keep_freed_memory()
    keep_compiled_programs()
    cluster.join(command.hosts)
    target = training_target()
    run = Run(tempfile.mkdtemp(prefix="tfm-") if command.out is None else command.out)
    with unwinding_on_sigterm(), muted(not cluster.is_leader()), contextlib.ExitStack() as held:
        lock = locks.Lock()
        with cluster.in_step():
            if cluster.is_leader():
                Run(run.folder).require_usable(command.cache)  # apart, since the lock's holder may still write
                lock = held.enter_context(locks.exclusive(run.folder))
        locks.require_shared(run.folder)
        run.checkpoints.set_aside_damaged()
        yield Site(run, lock, target, started)


def training_target() -> Target:
    """The devices of all the processes that have joined."""
    of_cores = use_each_core()
    return replace(Target.everywhere(cluster.count_hosts()), of_cores=of_cores)


def require_agreement(spec: RunSpec) -> None:
    """Of all processes. Each host may have the files in its own place, so their origins may differ."""
    written = json.dumps(to_json(replace(spec, origin=None), History()))
    if len(set(cluster.gather(short_digest(written)))) > 1:
        raise UserError("the processes were given different flags or data; start all with the same command")


def train_job(job: Job, command: Command, resumed: RunSpec | None, site: Site) -> None:
    """From the first step, or from where the `resumed` run has come to."""
    spec, run = job.spec, site.run
    update = _digest_optimizer(job, command, site.target)
    with cluster.in_step():
        site.lock.require()
    resumption: Resumption | None = Resumption(Progress())
    if resumed:
        require_optimizer(run.folder, resumed, spec, run.history().update, update)
        resumption = resume(run, resumed, spec, command, job.steps_per_epoch, site.started)
    if not resumption:
        return

    store = RunStore(run, site.lock, spec, History(update, resumption.changed_at))
    begin = partial(store.begin, None if resumed else job.save_files)
    if spec.training.steps == 0:
        _keep_start(job, store, begin)
    else:
        _train(job, command, resumption, site, store, begin)
    if cluster.is_leader():
        job.task.conclude(read_validations(run.folder / METRICS), run.checkpoints.progress().best_step or 0)


def _train(job: Job, command: Command, resumption: Resumption, site: Site, store: RunStore, begin: Begin) -> None:
    say("compiling the step")
    training, progress = job.spec.training, resumption.progress
    first, make_state, baseline = job.first_plan(site.target, command.hooks.optimizer), None, None
    if first.state_fits and not progress.step:
        with first.compiling():
            rows = math.ceil(first.device_rows / first.stepper.accumulate)
            params, baseline = job.task.begin(job.params, rows) if job.params is not None else (None, None)
            make_state = first.stepper.state_maker(params)
    plan = fitting_plan(first, training)
    plan.require_fit()

    begin()
    if baseline:
        progress = Progress.at_start(baseline, training)
    trainer = Trainer(plan.stepper, store, progress, site.started, job.mixture, command.hooks, baseline)
    trainer.fit(make_state, *job.notes, *resumption.notes, plan.describe(training))


def _keep_start(job: Job, store: RunStore, begin: Begin) -> None:
    """A run of no steps compiles none."""
    assert job.params
    rows = job.spec.training.batch_tokens // job.task.train.row_tokens
    _, baseline = job.task.begin(job.params, max(1, rows))
    assert baseline
    begin()
    if cluster.is_leader():
        with store.reports() as folder:
            write_whole(folder / METRICS, json.dumps(validation_record(0, baseline.metrics)) + "\n")
    store.save_baseline(baseline.params, Progress.at_start(baseline, job.spec.training))
    say(f"finished at step 0; saved in {store}")


def _digest_optimizer(job: Job, command: Command, target: Target) -> str | None:
    if not command.hooks.optimizer:
        return None
    update = stepper_for(job.task, job.spec.training, target, command.hooks.optimizer).digest_optimizer()
    if command.repeats and command.repeats.update not in (None, update):
        warn(f"this optimizer's update differs from that in the run of {command.repeats.path}")
    return update
