"""What a run tells of itself: its first lines, a bar, `metrics.jsonl`, TensorBoard's events and `curves.png`."""

import contextlib
import datetime
import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
import rich.console
import rich.progress

from tfm.runtime.console import counted, say
from tfm.runtime.paths import Path, replacing, write_whole
from tfm.training.events import Events
from tfm.training.progress import UNKNOWN
from tfm.training.records import METRICS, UNSAID, Record, format_score, read_metrics, validation_record
from tfm.training.step import Stepper, steps_per_epoch

SECONDS_BETWEEN_PLOTS = 60
# Steps to let pass, so that compiling is over, and steps to trace.
SKIPPED, TRACED = 3, 5


class Interval:
    """The steps since the last line of metrics."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.losses: list[float] = []
        self._totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))

    def add(self, loss: float, reported: Mapping[str, tuple[float, float]]) -> None:
        self.losses.append(loss)
        for name, sum_and_weight in reported.items():
            self._totals[name] += sum_and_weight

    def means(self) -> Record:
        reported = {name: float(total / weight) for name, (total, weight) in self._totals.items() if weight}
        return {"loss": sum(self.losses) / len(self.losses)} | reported


class Silent:
    """The reporter of every process but the first."""

    def show(self, *_: Any) -> None: ...

    def validated(self, *_: Any) -> None: ...


class Reporter(contextlib.ExitStack):
    def __init__(self, folder: Path, step: int, unit: str) -> None:
        """Drops what was logged after `step`, since those steps are about to be taken again."""
        super().__init__()
        self._folder, self._unit = folder, unit
        self._path, self._plotted = self._folder / METRICS, time.monotonic()
        kept = [record for record in read_metrics(self._path) if step and record["step"] <= step]
        write_whole(self._path, "".join(json.dumps(record) + "\n" for record in kept))
        self._events = Events(self._folder / "tensorboard", step)
        self.callback(self._plot)
        self._terminal = sys.stderr.isatty()
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=16),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=rich.console.Console(stderr=True, highlight=False),
            disable=not self._terminal,
            redirect_stdout=False,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("compiling", total=None)
        if self._terminal:
            self.enter_context(self._bar)

    def show(self, record: Record, total: int, seconds_left: float, log: bool) -> None:
        """Moves the bar. With `log`, also keeps the record."""
        line = f"step {record['step']}/{'?' if total == UNKNOWN else total}  loss {record['loss']:.3f}"
        line += f"  {record[f'{self._unit}_per_second']:,.0f} {self._unit}/s"
        if "mfu" in record:
            line += f"  MFU {record['mfu']:.0f}%"
        if total != UNKNOWN:
            line += f"  {datetime.timedelta(seconds=round(seconds_left))} left"
        self._bar.update(self._task, description=line, completed=record["step"], total=total)
        if log:
            self._keep(record)
            if not self._terminal:
                say(line)

    def validated(self, step: int, metrics: Record, best: bool) -> None:
        scores = "  ".join(
            f"{name} {format_score(name, value)}" for name, value in metrics.items() if name not in UNSAID
        )
        say(f"validation at step {step}: {scores}{'  (best)' if best else ''}")
        self._keep(validation_record(step, metrics))
        if time.monotonic() - self._plotted > SECONDS_BETWEEN_PLOTS:
            self._plot()

    def _keep(self, record: Record) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(record) + "\n")
        self._events.add(record)

    def _plot(self) -> None:
        from tfm.viz.curves import plot_curves  # slow to import

        if records := read_metrics(self._path):
            with replacing(self._folder / "curves.png") as partial:
                plot_curves(records).savefig(partial)
        self._plotted = time.monotonic()


def describe_run(stepper: Stepper, total: int, notes: Iterable[str]) -> None:
    """`total` is its steps."""
    _describe_state(stepper)
    for note in notes:
        say(note)
    config, task, rows = stepper.config, stepper.task, stepper.batch_rows
    epoch = steps_per_epoch(task.train, config.batch_tokens)
    step_tokens = task.train.tokens / epoch
    batch = f"{rows:,} {task.unit}"
    if task.unit == "tokens":
        batch = f"{counted(rows, 'row')} of {task.train.row_tokens} tokens, {step_tokens:,.0f} of them real"
    parts = f", in {stepper.accumulate} parts" if stepper.accumulate > 1 else ""
    say(f"global batch: {batch}{parts}")
    if config.minutes:
        say(f"as many steps as fit in {config.minutes:g} minutes; an epoch is {epoch:,.0f}")
    else:
        say(f"{counted(total, 'step')}, covering {total * step_tokens:,.0f} {task.unit} ({total / epoch:.1f} epochs)")


def _describe_state(stepper: Stepper) -> None:
    config, layout, shapes = stepper.config, stepper.layout, stepper.shapes
    hosts = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    dtype = f"{config.dtype}, " if config.dtype else ""
    say(
        f"{counted(layout.target.count, 'device')} ({layout.target.kind}){hosts}, {layout.name} parallel, "
        f"{dtype}{stepper.parameters:,} parameters"
    )
    if config.trainable is not None:
        count = stepper.trainable.count
        say(f"--trainable picks {count:,} of the parameters ({count / stepper.parameters:.2%})")
    if config.fsdp:
        share = layout.bytes_held(shapes) / sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
        say(f"each device holds {share:.1%} of the parameters and the optimizer's state")


class Profiler(contextlib.ExitStack):
    def __init__(self, folder: Path | None, step: int, total: int) -> None:
        """With no `folder`, it does nothing."""
        super().__init__()
        self._folder, self._first = folder, step + max(1, min(SKIPPED + 1, total - step - TRACED + 1))

    def before(self, step: int, state: Any) -> None:
        if self._folder and step in (self._first, self._first + TRACED):
            jax.block_until_ready(state)
            self.close()
        if self._folder and step == self._first:
            self.callback(say, f"a profile from step {step} on is in the run's {self._folder.name} folder")
            self.enter_context(jax.profiler.trace(str(self._folder), create_perfetto_trace=True))
