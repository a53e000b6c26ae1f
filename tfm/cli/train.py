"""`tfm train`."""

import argparse

from tfm.catalogue import TRANSLATOR
from tfm.cli.arguments import add_columns, add_repeatable, add_tfds, add_weights
from tfm.cli.training import add_training, run_training
from tfm.tasks.translate.presets import PRESETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data = parser.add_argument_group("data (with none, the demo corpus)")
    add_repeatable(data, "--source", "A sentence a line. Each file is a corpus.")
    add_repeatable(data, "--target", "Their translations, line for line.")
    add_repeatable(data, "--pairs", "Tables of pairs, or TMX, XLIFF or PO files.")
    add_columns(data)
    add_weights(data)
    add_tfds(data)
    for name in ("source", "target", "pairs"):
        add_repeatable(data, f"--valid-{name}", f"As --{name}, to validate on.")
    add_training(parser, PRESETS, "runs/translator")


def run(a: argparse.Namespace) -> None:
    run_training(TRANSLATOR.task, a)
