"""`tfm probe`."""

import argparse
import dataclasses
from pathlib import Path

from tfm.api import probe
from tfm.cli.arguments import add_format, add_labelled, given, require_plot_file
from tfm.data.readers.files import Format
from tfm.runtime.console import json_line, say
from tfm.runtime.paths import replacing
from tfm.runtime.process import keep_compiled_programs
from tfm.tasks.probe.layers import PROBED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=PROBED, help="How the file is read and scored, as in tfm finetune.")
    add_labelled(parser, several=False)
    parser.add_argument("--examples", type=int, default=2000, metavar="N", help="The most to use of each file. [2000]")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="Of that sample. [0]")
    parser.add_argument("--out", type=Path, metavar="F.png", help="Gets a plot: .png, .svg or .pdf.")
    add_format(parser)


def run(a: argparse.Namespace) -> None:
    require_plot_file(a.out, [*a.train, *(a.valid or ())])
    keep_compiled_programs()
    names = ("text_columns", "label_column", "header", "ignore_label", "examples", "seed")
    found = probe(a.kind, a.model, a.train, a.valid, **{name: getattr(a, name) for name in names}, **given(a, Format))
    print(json_line(dataclasses.asdict(found)))
    if a.out:
        with replacing(a.out) as partial:
            found.plot().savefig(partial)
        say(f"wrote {a.out}")
