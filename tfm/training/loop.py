"""The training loop, for every task."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator

import jax
import numpy as np

from tfm.console import counted, say
from tfm.data.batches import training_batches
from tfm.errors import UserError
from tfm.training.budget import UNKNOWN, Budget
from tfm.training.config import TrainingConfig
from tfm.training.optimizers import learning_rate
from tfm.training.reporting import Reporter
from tfm.training.run import Run, Settings
from tfm.training.step import State, Stepper, final_params
from tfm.training.task import Params, Sums, Task


class Trainer:
    """Trains `task` in the folder of `run`, from its latest checkpoint if it has one.

    `started` is the `time.monotonic()` from which --minutes counts.
    """

    def __init__(self, task: Task, config: TrainingConfig, run: Run, started: float) -> None:
        self.task, self.config, self.run = task, config, run
        self.stepper = Stepper(task, config)
        self.progress = run.checkpoints.progress()
        self.steps_per_epoch = len(task.train) / self.stepper.batch_rows
        self.step_tokens = task.train.tokens / self.steps_per_epoch
        self.budget = Budget(config, self.steps_per_epoch, self.progress, started)
        self._saved_step = self.progress.step

    def fit(self, settings: Settings, params: Params | None = None) -> None:
        """`params` are the first weights of a fresh run; without them, the task draws its own."""
        if self.progress.step >= self.budget.total:
            say(f"{self.run.folder} is already finished, at step {self.progress.step}; a larger budget extends it")
            return
        self.run.write_settings(settings)
        shapes = self.stepper.state_shapes()
        self._describe(shapes["params"])
        if self.progress.step:
            state = self.run.checkpoints.restore(self.progress.step, shapes)
            say(f"resumed from step {self.progress.step}")
        else:
            state = self.stepper.new_state(params)
        with Reporter(self.run.folder, self.progress.step) as reporter, _deferred_signals() as signals:
            self._train(state, reporter, signals)
        if self.progress.step < self.budget.total:  # the signal's own handler let the program live
            raise KeyboardInterrupt
        say(
            f"finished at step {self.progress.step}; the best {self.config.best_metric}, "
            f"{self.progress.best_score:.2f}, was at step {self.progress.best_step}; saved in {self.run.folder}"
        )

    def _train(self, state: State, reporter: Reporter, signals: list[int]) -> None:
        config, progress, budget, stepper = self.config, self.progress, self.budget, self.stepper
        batches = training_batches(
            self.task.train, stepper.batch_rows, stepper.row_multiple, config.seed, progress.step
        )
        losses: list[float] = []
        since = time.monotonic()
        unread: list[tuple[int, Sums]] = []
        with contextlib.closing(batches):
            while progress.step < budget.total:
                step = progress.step = progress.step + 1
                rate = learning_rate(config, step, budget.total)
                state, results = stepper.update(state, next(batches), np.float32(rate))
                unread.append((step, results))
                budget.note_step(step)

                last = step >= budget.total
                log = last or step % config.log_every == 0
                validate = last or step % config.eval_every == 0
                save = validate or step % config.checkpoint_every == 0 or bool(signals)
                # The newest result is left unread when nothing needs it, so that the devices never wait for the host.
                while len(unread) > (0 if log or save else 1):
                    number, read = unread.pop(0)
                    self._require_finite(number, read, "the loss or its gradient")
                    losses.append(float(read["loss"]))
                if losses:
                    speed = len(losses) / (time.monotonic() - since)
                    record = {"step": step, "loss": sum(losses) / len(losses), "learning_rate": rate}
                    record |= {"tokens_per_second": speed * self.step_tokens, "epoch": step / self.steps_per_epoch}
                    reporter.show(
                        record | {"seconds": budget.seconds()}, budget.total, (budget.total - step) / speed, log
                    )
                if log:
                    losses, since = [], time.monotonic()
                if save:
                    paused = time.monotonic()
                    self._checkpoint(state, reporter, validate, last)
                    since += time.monotonic() - paused
                    if signals and not last:
                        say(f"stopped and saved at step {step}; the same command resumes")
                        return

    def _checkpoint(self, state: State, reporter: Reporter, validate: bool, last: bool) -> None:
        self._require_finite(self.progress.step, state["params"], "a weight")
        if validate:
            self._validate(final_params(state), reporter)
        self.progress.seconds = self.budget.seconds(finished=last)
        self.run.checkpoints.save(state, self.progress)
        self._saved_step = self.progress.step

    def _validate(self, params: Params, reporter: Reporter) -> None:
        started, progress = time.monotonic(), self.progress
        size = max(1, self.config.batch_tokens // self.config.accumulate // self.task.valid.row_tokens)

        def measure() -> dict[str, float]:
            means = self.stepper.means(params, self.task.valid, size)
            self._require_finite(progress.step, means, "the validation loss")
            return means

        metrics = self.task.validate(params, measure)
        self._require_finite(progress.step, metrics, "the validation loss")
        score = metrics[self.config.best_metric]
        sign = -1 if self.config.best_metric.endswith("loss") else 1
        best = progress.best_score is None or sign * score >= sign * progress.best_score
        if best:
            progress.best_step, progress.best_score = progress.step, score
        reporter.validated(progress.step, metrics, best)
        self.budget.note_validation(time.monotonic() - started)

    def _require_finite(self, step: int, arrays: object, what: str) -> None:
        if not all(np.isfinite(np.asarray(array)).all() for array in jax.tree.leaves(arrays)):
            kept = f"the checkpoint of step {self._saved_step} is kept" if self._saved_step else "nothing was saved"
            raise UserError(f"{what} is not finite at step {step}; {kept}. Run again with a lower --learning-rate")

    def _describe(self, shapes: Params) -> None:
        devices, rows, total = self.stepper.mesh.devices, self.stepper.batch_rows, self.budget.total
        parameters = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes))
        say(
            f"{counted(devices.size, 'device')} ({devices[0].device_kind}), data parallel, "
            f"{self.config.dtype}, {parameters:,} parameters"
        )
        parts = f", in {self.config.accumulate} parts" if self.config.accumulate > 1 else ""
        row_tokens = self.task.train.row_tokens
        say(f"global batch: {counted(rows, 'row')} of {row_tokens} tokens, {self.step_tokens:,.0f} of them real{parts}")
        if total == UNKNOWN:
            say(f"as many steps as fit in {self.config.minutes:g} minutes; an epoch is {self.steps_per_epoch:,.0f}")
        else:
            epochs = total / self.steps_per_epoch
            say(f"{counted(total, 'step')}, covering {total * self.step_tokens:,.0f} tokens ({epochs:.1f} epochs)")


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Holds back the first Ctrl-C or SIGTERM until the block ends, so that it can save. A second acts at once."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.getsignal(number) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def hold(number: int, _: object) -> None:
        received.append(number)
        restore()

    for number in earlier:
        signal.signal(number, hold)
    try:
        yield received
    finally:
        restore()
    if received:
        signal.raise_signal(received[0])
