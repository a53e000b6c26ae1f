"""`tfm compare`."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from tfm.cli.arguments import require_plot_file
from tfm.families import BY_TASK, resolve
from tfm.runs.comparing import best_scores, differing_settings, short_names
from tfm.runs.folder import Run, Settings
from tfm.runtime.console import display_width, printable, say
from tfm.runtime.paths import replacing
from tfm.tasks.problems import PROBLEMS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="Run folders, finished or not.")
    parser.add_argument("--out", type=Path, metavar="FILE", help="Draw their curves together, in a .png, .svg or .pdf.")


def run(a: argparse.Namespace) -> None:
    require_plot_file(a.out)
    runs = [Run(folder) for folder in a.runs]
    settings, scores = differing_settings(runs, _defaults), best_scores(runs)
    rows = [["", *short_names(a.runs)], *([name, *values] for name, values in (settings | scores).items())]
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(display_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell + " " * (width - display_width(cell)) for cell, width in zip(row, widths, strict=True)]
        print("  ".join(cells).rstrip())
    if a.out:
        from tfm import plots  # slow to import

        with replacing(a.out) as partial:
            plots.curves(*a.runs).savefig(partial)
        say(f"wrote {a.out}")


def _defaults(settings: Settings) -> dict[str, Any]:
    task = settings["task"]
    if task in BY_TASK:
        family = BY_TASK[task]
        options = type(resolve(family.presets)["tiny"].options)
    elif task in PROBLEMS:
        family = BY_TASK[settings["backbone"]]
        options = PROBLEMS[task].Options
    else:
        return {}
    return dataclasses.asdict(options()) | dataclasses.asdict(resolve(family.config)())
