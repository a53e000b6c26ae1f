"""The training loop, for every task."""

import contextlib
import time
from functools import partial

import jax
import numpy as np

from tfm.data.datasets.batches import training_batches
from tfm.data.datasets.mixture import Mixture
from tfm.errors import UserError
from tfm.runtime import cluster
from tfm.runtime.console import counted, say
from tfm.runtime.devices import Params
from tfm.runtime.hardware import peak_flops, peak_memory
from tfm.runtime.workers import usable_cores
from tfm.training.budget import UNKNOWN, Budget
from tfm.training.evaluation import Sums
from tfm.training.optimizers import learning_rate
from tfm.training.profiling import Profiler
from tfm.training.reporting import Record, Reporter, Silent
from tfm.training.run import Run
from tfm.training.sharding import State
from tfm.training.signals import deferred_signals
from tfm.training.step import Stepper, final_params, steps_per_epoch

LARGE_BATCH = 16_384  # tokens


class Trainer:
    """Trains the stepper's task in the folder of `run`, from its latest checkpoint if it has one.

    `started` is the `time.monotonic()` from which --minutes counts. Every process runs this, and takes the same
    decisions at the same steps; the first alone reports.
    """

    def __init__(self, stepper: Stepper, run: Run, started: float, mixture: Mixture | None = None) -> None:
        self.stepper, self.run, self.mixture = stepper, run, mixture
        self.task, self.config = stepper.task, stepper.config
        self.progress = run.checkpoints.progress()
        self.steps_per_epoch = steps_per_epoch(self.task.train, self.config.batch_tokens)
        self.step_tokens = self.task.train.tokens / self.steps_per_epoch
        self.budget = Budget(self.config, self.steps_per_epoch, self.progress, started)
        self._saved_step = self.progress.step

    @property
    def finished(self) -> bool:
        return self.progress.step >= self.budget.total

    def fit(self, params: Params | None = None, *notes: str) -> None:
        """`params` are the first weights of a fresh run; without them, the task draws its own."""
        # Grain replaces `__import__` for every thread while it loads, which would break the reporter's imports.
        import grain  # noqa: F401

        self._describe(notes)
        self._peak_flops = peak_flops(self.config.dtype)
        if self.progress.step:
            layout = self.stepper.layout
            restore = partial(self.run.checkpoints.restore, self.progress.step, layout.shapes, layout.region)
            state = layout.place(cluster.together(restore))
            say(f"resumed from step {self.progress.step}")
        else:
            state = self.stepper.new_state(params)
        reporter = Reporter(self.run.folder, self.progress.step) if cluster.is_leader() else Silent()
        with deferred_signals() as signals:
            with reporter:
                try:
                    self._train(state, reporter, signals)
                except BaseException:
                    self.run.checkpoints.wait()
                    raise
                self._finish_saving()
            cluster.gather("")  # a process that left early would take the first one down with it
            if not self.finished:
                say(f"stopped and saved at step {self.progress.step}; the same command resumes")
        if not self.finished:  # the signal's own handler let the program live
            raise KeyboardInterrupt
        if peak := peak_memory():
            say(f"peak memory: {peak / 1e9:.2f} GB a device")
        progress = self.progress
        best = ""
        if self.task.keeps_best:
            best = f"the best {self.config.best_metric}, {progress.best_score:.2f}, was at step {progress.best_step}; "
        say(f"finished at step {progress.step}; {best}saved in {self.run.folder}")

    def _train(self, state: State, reporter: Reporter | Silent, signals: list[int]) -> None:
        config, progress, budget, stepper = self.config, self.progress, self.budget, self.stepper
        batches = training_batches(
            self.task.train,
            stepper.batch_rows,
            stepper.row_multiple,
            config.seed,
            start=progress.step,
            process=jax.process_index(),
            processes=jax.process_count(),
            workers=self._workers,
            mixture=self.mixture,
        )
        traces = self.run.folder / "tensorboard" if config.profile and cluster.is_leader() else None
        agreement = cluster.Agreement(0, False, budget.total)
        losses: list[float] = []
        since = time.monotonic()
        unread: list[tuple[int, Sums]] = []
        with contextlib.closing(batches), Profiler(traces, progress.step, budget.total) as profiler:
            while not self.finished:
                progress.step += 1
                step = progress.step
                rate = learning_rate(config, step, budget.total)
                profiler.before(step, state)
                state, results = stepper.update(state, next(batches), rate)
                unread.append((step, results))
                budget.note_step(step)
                # All processes stop at the same step, and the first one's clock decides the total.
                own_total = budget.total if cluster.is_leader() else 0
                stop, failed, total = agreement.exchange(
                    max(signals, default=0), self.run.checkpoints.failed(), own_total
                )
                budget.total = max(total, step)
                if failed:
                    return  # waiting for the save raises its error

                log = self.finished or step % config.log_every == 0
                validate = self.finished or step % config.eval_every == 0
                save = validate or step % config.checkpoint_every == 0 or stop
                # The newest result is left unread when nothing needs it, so that the devices never wait for the host.
                while len(unread) > (0 if log or save else 1):
                    losses.append(self._read_loss(*unread.pop(0)))
                if losses:
                    speed = len(losses) / (time.monotonic() - since)
                    record = {"step": step, "loss": sum(losses) / len(losses), "learning_rate": rate}
                    reporter.show(record | self._pace(speed), budget.total, (budget.total - step) / speed, log)
                if log:
                    losses, since = [], time.monotonic()
                if save:
                    paused = time.monotonic()
                    self._checkpoint(state, reporter, validate)
                    since += time.monotonic() - paused
                    if stop:
                        signals[:] = [stop]  # every process leaves by the same signal, so none waits for another
                        return

    @property
    def _workers(self) -> int:
        """A thread keeps up with a CPU, and with small batches. For more, it would hold up the loop."""
        if self.config.workers is not None:
            return self.config.workers
        if self.stepper.layout.target.platform == "cpu" or self.config.batch_tokens < LARGE_BATCH:
            return 0
        return min(usable_cores() // 2, 1 + jax.local_device_count())

    def _read_loss(self, step: int, results: Sums) -> float:
        results = self.stepper.layout.to_host(results)
        self._require_finite(step, results, "the loss or its gradient")
        return float(results["loss"])

    def _pace(self, steps_per_second: float) -> Record:
        record = {"tokens_per_second": steps_per_second * self.step_tokens}
        if self._peak_flops and self.task.row_flops:
            mfu = 100 * steps_per_second * self.stepper.batch_rows * self.task.row_flops / self._peak_flops
            if mfu <= 100:  # or else a CPU was busy while its peak was measured
                record["mfu"] = mfu
        return record | {"epoch": self.progress.step / self.steps_per_epoch, "seconds": self.budget.seconds()}

    def _checkpoint(self, state: State, reporter: Reporter | Silent, validate: bool) -> None:
        self._finish_saving()
        layout, alone = self.stepper.layout, jax.process_count() == 1
        saved = layout.to_host(state) if alone else layout.own_pieces(state)
        cluster.together(lambda: self._require_finite(self.progress.step, saved["params"], "a weight"))
        if validate:
            self._validate(final_params(saved) if alone else layout.to_host(final_params(state)), reporter)
        self.progress.seconds = self.budget.seconds(finished=self.finished)
        reporter.publish()
        self.run.checkpoints.save(saved, self.progress)
        self._saved_step = self.progress.step

    def _finish_saving(self) -> None:
        cluster.together(self.run.checkpoints.wait)
        if jax.process_count() > 1:
            cluster.together(self.run.checkpoints.tidy if cluster.is_leader() else lambda: None)

    def _validate(self, params: Params, reporter: Reporter | Silent) -> None:
        started, progress = time.monotonic(), self.progress
        tokens = self.config.batch_tokens // self.stepper.accumulate // jax.process_count()
        size = max(1, tokens // self.task.valid.row_tokens)

        def measure() -> dict[str, float]:
            means = self.stepper.evaluator.means(params, self.task.valid, size, cluster.shared)
            self._require_finite(progress.step, means, "the validation loss")
            return means

        metrics = self.task.validate(params, measure)
        self._require_finite(progress.step, metrics, "the validation loss")
        score = metrics[self.config.best_metric]
        sign = -1 if self.config.best_metric.endswith("loss") else 1
        best = progress.best_score is None or not self.task.keeps_best or sign * score >= sign * progress.best_score
        if best:
            progress.best_step, progress.best_score = progress.step, score
        reporter.validated(progress.step, metrics, best and self.task.keeps_best)
        self.budget.note_validation(time.monotonic() - started)

    def _require_finite(self, step: int, arrays: object, what: str) -> None:
        if not all(np.isfinite(np.asarray(array)).all() for array in jax.tree.leaves(arrays)):
            kept = f"the checkpoint of step {self._saved_step} is kept" if self._saved_step else "nothing was saved"
            raise UserError(f"{what} is not finite at step {step}; {kept}. Run again with a lower --learning-rate")

    def _describe(self, notes: tuple[str, ...]) -> None:
        layout, rows, total = self.stepper.layout, self.stepper.batch_rows, self.budget.total
        shapes = self.stepper.shapes
        hosts = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
        say(
            f"{counted(jax.device_count(), 'device')} ({jax.devices()[0].device_kind}){hosts}, {layout.name} parallel, "
            f"{self.config.dtype}, {self.stepper.parameters:,} parameters"
        )
        if self.config.fsdp:
            share = layout.bytes_held(shapes) / sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
            say(f"each device holds {share:.1%} of the parameters and the optimizer's state")
        for note in notes:
            say(note)
        parts = f", in {self.stepper.accumulate} parts" if self.stepper.accumulate > 1 else ""
        row_tokens = self.task.train.row_tokens
        say(f"global batch: {counted(rows, 'row')} of {row_tokens} tokens, {self.step_tokens:,.0f} of them real{parts}")
        if total == UNKNOWN:
            say(f"as many steps as fit in {self.config.minutes:g} minutes; an epoch is {self.steps_per_epoch:,.0f}")
        else:
            epochs = total / self.steps_per_epoch
            say(f"{counted(total, 'step')}, covering {total * self.step_tokens:,.0f} tokens ({epochs:.1f} epochs)")
