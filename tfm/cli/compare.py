"""`tfm compare`."""

import argparse
from pathlib import Path

from tfm.catalogue import schema_of
from tfm.cli.arguments import require_plot_file
from tfm.runs.comparing import best_scores, differing_settings, short_names
from tfm.runs.folder import Run
from tfm.runtime.console import display_width, printable, say
from tfm.runtime.paths import replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="Run folders, finished or not.")
    parser.add_argument("--out", type=Path, metavar="FILE", help="Draw their curves together, in a .png, .svg or .pdf.")


def run(a: argparse.Namespace) -> None:
    require_plot_file(a.out)
    runs = [Run(folder) for folder in a.runs]
    specs = [run.spec(schema_of) for run in runs]
    settings, scores = differing_settings(runs, specs), best_scores(runs, specs)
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
