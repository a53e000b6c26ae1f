"""`tfm train`."""

import argparse
from functools import partial

from tfm.api import prepare
from tfm.cli.arguments import add_columns, add_tfds
from tfm.cli.training import add_training, request, run_job
from tfm.data.readers.sources import PairSources
from tfm.families import TRANSLATOR
from tfm.tasks.translate.presets import PRESETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data = parser.add_argument_group("data (UTF-8, plain or .gz; with none, the demo corpus)")
    data.add_argument("--source", metavar="FILE", help="A sentence a line.")
    data.add_argument("--target", metavar="FILE", help="Their translations, line for line.")
    data.add_argument("--pairs", metavar="FILE", help="A TSV or CSV file, in place of --source and --target.")
    add_columns(data)
    add_tfds(data, languages=True)
    for name in ("source", "target", "pairs"):
        data.add_argument(f"--valid-{name}", metavar="FILE", help=f"As --{name}, to validate on.")
    add_training(parser, PRESETS, "runs/translator")


def run(a: argparse.Namespace) -> None:
    data = PairSources(*(getattr(a, name) for name in PairSources._fields))
    run_job(partial(prepare, TRANSLATOR, data), request(a, PRESETS), a, each_core=True)
