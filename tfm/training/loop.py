"""The training loop, for every task."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

import jax
import numpy as np

from tfm.data.datasets.batches import Mixture, training_batches
from tfm.errors import UserError, first_line
from tfm.runtime import cluster
from tfm.runtime.allocator import return_freed_memory
from tfm.runtime.console import counted, say
from tfm.runtime.devices import Params
from tfm.runtime.hardware import is_out_of_memory, peak_flops, peak_memory
from tfm.runtime.paths import Path
from tfm.training.feeding import count_workers, watched
from tfm.training.hooks import Hooks
from tfm.training.optimizers import learning_rate
from tfm.training.progress import Budget, Progress
from tfm.training.records import Record, total_loss, validation_record
from tfm.training.reporting import Interval, Profiler, Reporter, Silent, describe_run
from tfm.training.sharding import State
from tfm.training.signals import deferred_signals
from tfm.training.step import Results, Stepper, final_params, steps_per_epoch
from tfm.training.task import Baseline, Measure


class Store(Protocol):
    """Where a run's checkpoints and reports go."""

    def reports(self) -> contextlib.AbstractContextManager[Path]:
        """A folder on this machine, for the first process alone."""

    def restore(self, step: int, shapes: State, region: Any) -> State: ...

    def save(self, state: State, progress: Progress) -> None:
        """Starts to save, and returns."""

    def save_baseline(self, params: Params, progress: Progress) -> None:
        """As the checkpoint of step 0, which has weights alone. It is whole when this returns."""

    def has_failed(self) -> bool:
        """Whether `finish_saving` would raise on this process."""

    def wait(self) -> None:
        """For this process's save alone."""

    def finish_saving(self) -> None: ...

    def note_divergence(self) -> None: ...


class Trainer:
    """Trains the stepper's task, from the checkpoint of `progress` if that is past step 0.

    `started` is the `time.monotonic()` from which --minutes counts. Every process runs this, and takes the same
    decisions at the same steps; the first alone reports.
    """

    def __init__(
        self,
        stepper: Stepper,
        store: Store,
        progress: Progress,
        started: float,
        mixture: Mixture | None,
        hooks: Hooks,
        baseline: Baseline | None = None,
    ) -> None:
        self.stepper, self.store, self.mixture, self.hooks = stepper, store, mixture, hooks
        self.task, self.config = stepper.task, stepper.config
        self.progress = progress
        self._baseline = baseline  # until it is saved or beaten
        self.steps_per_epoch = steps_per_epoch(self.task.train, self.config.batch_tokens)
        self.step_tokens = self.task.train.tokens / self.steps_per_epoch
        self.budget = Budget(self.config, self.steps_per_epoch, self.progress, started)
        self._saved_step = self.progress.step
        self._called_off = False  # by a callback

    @property
    def finished(self) -> bool:
        return self._used_budget or self._called_off or self.progress.is_out_of(self.config.patience)

    @property
    def _used_budget(self) -> bool:
        return self.progress.step >= self.budget.total

    def fit(self, make_state: Callable[[], State] | None, *notes: str) -> None:
        """`make_state` is that of a fresh run, and None if the run resumes."""
        describe_run(self.stepper, self.budget.total, notes)
        self._peak_flops = peak_flops(self.config.dtype) if self.task.row_flops else None
        if make_state:
            state = make_state()
        else:
            layout = self.stepper.layout
            state = layout.place(self.store.restore(self.progress.step, layout.shapes, layout.region))
            say(f"resumed from step {self.progress.step}")
        with deferred_signals() as signals:
            with contextlib.ExitStack() as held:
                reporter: Reporter | Silent = Silent()
                traces = None
                if cluster.is_leader():
                    folder = held.enter_context(self.store.reports())
                    reporter = held.enter_context(Reporter(folder, self.progress.step, self.task.unit))
                    traces = folder / "tensorboard" if self.config.profile else None
                if self._baseline:
                    reporter.validated(0, self._baseline.metrics, False)
                try:
                    self._train(state, reporter, traces, signals)
                except BaseException:
                    self.store.wait()
                    raise
                self.store.finish_saving()
            cluster.gather("")  # a process that left early would take the first one down with it
            if not self.finished:
                say(f"stopped and saved at step {self.progress.step}; the same command resumes")
        if not self.finished:  # the signal's own handler let the program live
            raise KeyboardInterrupt
        if peak := peak_memory():
            say(f"peak memory: {peak / 1e9:.2f} GB a device")
        progress = self.progress
        if self._called_off and not self._used_budget:
            say("a callback has stopped the run; the same call resumes")
        elif not self._used_budget:
            waited = counted(progress.since_better, "validation")
            say(f"{self.config.best_name} got no better in {waited}, so the run stops")
        best = ""
        if self.task.keeps_best and progress.best_score is not None:
            best = f"the best {self.config.best_name}, {progress.best_score:.2f}, was at step {progress.best_step}; "
        say(f"finished at step {progress.step}; {best}saved in {self.store}")

    def _train(self, state: State, reporter: Reporter | Silent, traces: Path | None, signals: list[int]) -> None:
        config, progress, budget, stepper = self.config, self.progress, self.budget, self.stepper
        workers = count_workers(config, stepper.layout.target)
        made = training_batches(
            self.task.train,
            stepper.batch_rows,
            stepper.row_multiple,
            config.seed,
            start=progress.step,
            process=jax.process_index(),
            processes=jax.process_count(),
            workers=workers,
            mixture=self.mixture,
        )
        batches = watched(made, workers, stepper.layout.target)
        agreement = cluster.Agreement(0, False, budget.total)
        interval = Interval()
        unread: list[tuple[int, Results]] = []
        with contextlib.closing(made), Profiler(traces, progress.step, budget.total) as profiler:
            while not self.finished:
                progress.step += 1
                step = progress.step
                rate = self._rate(step)
                profiler.before(step, state)
                state, results = stepper.update(state, next(batches), rate)
                unread.append((step, results))
                budget.note_step(step)
                # All processes stop at the same step, and the first one's clock decides the total.
                own_total = budget.total if cluster.is_leader() else 0
                stop, failed, total = agreement.exchange(max(signals, default=0), self.store.has_failed(), own_total)
                budget.total = max(total, step)
                if failed:
                    return  # `finish_saving` raises the error

                if step == 1 and self._baseline:  # only now could a run that is called off be saved
                    self._call_back(validation_record(0, self._baseline.metrics))
                log = self.finished or step % config.log_every == 0
                validate = self.finished or step % config.eval_every == 0
                save = validate or step % config.checkpoint_every == 0 or stop
                # The newest result is left unread when nothing needs it, so that the devices never wait for the host.
                while len(unread) > (0 if log or save else 1):
                    self._read(*unread.pop(0), interval)
                if interval.losses:
                    speed = len(interval.losses) / (time.monotonic() - interval.started)
                    record = {"step": step, **interval.means(), "learning_rate": rate, **self._pace(speed)}
                    reporter.show(record, budget.total, (budget.total - step) / speed, log)
                if log:
                    self._call_back(record)
                    interval = Interval()
                if save or self._called_off:
                    paused = time.monotonic()
                    self._checkpoint(state, reporter, validate or self._called_off)
                    interval.started += time.monotonic() - paused
                    if stop:
                        signals[:] = [stop]  # every process leaves by the same signal, so none waits for another
                        return

    def _rate(self, step: int) -> float:
        if self.hooks.schedule:
            share = self.hooks.share_of_rate(step, self.budget.total)
            self.progress.note_share(self.budget.total, share)
            return self.config.learning_rate * share
        return learning_rate(self.config, step, self.budget.total)

    def _call_back(self, record: Record) -> None:
        """The first process calls, as it alone reports."""
        if self.hooks.callbacks:
            stop = cluster.together(lambda: cluster.is_leader() and self.hooks.call_back(record))
            self._called_off |= any(cluster.gather(stop))

    def _read(self, step: int, results: Results, interval: Interval) -> None:
        loss, gradient_norm, reported = self.stepper.layout.to_host(results)
        self._require_finite(step, (loss, gradient_norm), "the loss or its gradient")
        for name, sum_and_weight in reported.items():
            self._require_finite(step, sum_and_weight, name)
        interval.add(float(loss), reported)
        if step == 1:
            self.progress.first_loss = float(loss)

    def _pace(self, steps_per_second: float) -> Record:
        record = {f"{self.task.unit}_per_second": steps_per_second * self.step_tokens}
        if self._peak_flops and self.task.row_flops:
            mfu = 100 * steps_per_second * self.stepper.batch_rows * self.task.row_flops / self._peak_flops
            if mfu <= 100:  # or else a CPU was busy while its peak was measured
                record["mfu"] = mfu
        return record | {"epoch": self.progress.step / self.steps_per_epoch, "seconds": self.budget.seconds()}

    def _checkpoint(self, state: State, reporter: Reporter | Silent, validate: bool) -> None:
        self.store.finish_saving()
        layout, alone = self.stepper.layout, jax.process_count() == 1
        saved = layout.to_host(state, self.finished) if alone else layout.own_pieces(state)
        if not all(cluster.gather(_is_finite(saved["params"]))):
            self._diverge(self.progress.step, "a weight")
        if validate and self.task.valid is not None:
            try:
                self._validate(final_params(saved) if alone else layout.to_host(final_params(state)), reporter)
            except jax.errors.JaxRuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self._save(saved)
                self.store.finish_saving()
                raise UserError(
                    f"validation ran out of memory ({first_line(error)}); step {self.progress.step} is saved. "
                    "Run again with a larger --accumulate, or with --fsdp on more devices"
                ) from None
        self._save(saved)

    def _save(self, saved: State) -> None:
        self.progress.seconds = self.budget.seconds(finished=self._used_budget)
        if self.finished:
            return_freed_memory()  # no step will use it again
        baseline, self._baseline = self._baseline, None
        if baseline and self.progress.best_step == 0:
            self.store.save_baseline(baseline.params, Progress.at_start(baseline, self.config))
        self.store.save(saved, self.progress)
        self._saved_step = self.progress.step

    def _validate(self, params: Params, reporter: Reporter | Silent) -> None:
        started, progress, rows = time.monotonic(), self.progress, self.task.valid
        assert rows is not None
        tokens = self.config.batch_tokens // self.stepper.accumulate // jax.process_count()
        size = max(1, tokens // rows.row_tokens)

        def measure() -> dict[str, float]:
            means = self.stepper.evaluator.means(params, rows, size, cluster.shared)
            self._require_finite(progress.step, means, "the validation loss")
            return means

        metrics = self.task.validate(params, Measure(measure, math.ceil(size / jax.local_device_count())))
        self._require_finite(progress.step, metrics, "the validation loss")
        if self.config.best_name not in metrics:
            raise UserError(f"{self.config.best_name} has no weight in the validation data; give more of it")
        best = progress.note_scores(metrics, self.config)
        if not self.task.keeps_best:
            progress.best_step, progress.best_loss = progress.step, total_loss(metrics)
        reporter.validated(progress.step, metrics, best and self.task.keeps_best)
        self.budget.note_validation(time.monotonic() - started)
        self._call_back(validation_record(progress.step, metrics))

    def _require_finite(self, step: int, arrays: object, what: str) -> None:
        if not _is_finite(arrays):
            self._diverge(step, what)

    def _diverge(self, step: int, what: str) -> NoReturn:
        remedy = "nothing was saved. Run again with a lower --learning-rate"
        if self._saved_step:
            self.store.note_divergence()
            sound = self.progress.sound_step
            remedy = (
                f"the checkpoint of step {self._saved_step} is kept. Run again with a lower --learning-rate, "
                f"which goes back to {f'step {sound}' if sound else 'the first weights'}"
            )
        raise UserError(f"{what} is not finite at step {step}; {remedy}")


def _is_finite(arrays: object) -> bool:
    return all(np.isfinite(np.asarray(array)).all() for array in jax.tree.leaves(arrays))
