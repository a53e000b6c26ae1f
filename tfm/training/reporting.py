"""A run's progress: a bar or plain lines, `metrics.jsonl`, TensorBoard events and `curves.png`."""

import contextlib
import datetime
import json
import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import rich.console
import rich.progress

from tfm.runtime.console import say
from tfm.runtime.paths import Path, replacing, write_whole
from tfm.training.budget import UNKNOWN
from tfm.training.events import Events
from tfm.training.records import METRICS, Record, format_score, read_metrics, validation_record

SECONDS_BETWEEN_PLOTS = 60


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
        kept = [record for record in read_metrics(self._path) if record["step"] <= step]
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
        scores = "  ".join(f"{name} {format_score(name, value)}" for name, value in metrics.items())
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
