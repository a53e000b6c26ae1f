"""A run's progress: a bar or plain lines, `metrics.jsonl`, TensorBoard events and `curves.png`."""

import datetime
import json
import sys
from pathlib import Path
from typing import Self

import rich.console
import rich.progress
from tensorboardX import SummaryWriter

from tfm.console import say
from tfm.training.budget import UNKNOWN
from tfm.viz.curves import plot_curves

Record = dict[str, float]


def read_metrics(path: Path) -> list[Record]:
    """Whole lines only: a run that was killed may have left half of one."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if line]


class Reporter:
    def __init__(self, folder: Path, step: int) -> None:
        """Drops what was logged after `step`, since those steps are about to be taken again."""
        self._folder, self._path = folder, folder / "metrics.jsonl"
        kept = [record for record in read_metrics(self._path) if record["step"] <= step]
        partial = folder / ".metrics.jsonl"
        partial.write_text("".join(json.dumps(record) + "\n" for record in kept))
        partial.replace(self._path)
        self._events = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1, filename_suffix=f".{step}")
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

    def __enter__(self) -> Self:
        if self._terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._terminal:
            self._bar.stop()
        self._events.close()

    def show(self, record: Record, total: int, seconds_left: float, log: bool) -> None:
        """Moves the bar. With `log`, also keeps the record."""
        line = f"step {record['step']}/{'?' if total == UNKNOWN else total}  loss {record['loss']:.3f}"
        line += f"  {record['tokens_per_second']:,.0f} tokens/s"
        if total != UNKNOWN:
            line += f"  {datetime.timedelta(seconds=round(seconds_left))} left"
        self._bar.update(self._task, description=line, completed=record["step"], total=total)
        if log:
            self._keep(record)
            if not self._terminal:
                say(line)

    def validated(self, step: int, metrics: Record, best: bool) -> None:
        scores = "  ".join(f"{name} {value:.{3 if name.endswith('loss') else 2}f}" for name, value in metrics.items())
        say(f"validation at step {step}: {scores}{'  (best)' if best else ''}")
        self._keep({"step": step} | {f"valid_{name}": value for name, value in metrics.items()})
        plot_curves(read_metrics(self._path)).savefig(self._folder / "curves.png")

    def _keep(self, record: Record) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(record) + "\n")
        for name, value in record.items():
            if name != "step":
                self._events.add_scalar(name, value, int(record["step"]))
