"""`tfm train`."""

import argparse
from functools import partial

from tfm.cli.arguments import add_columns, add_format, add_repeatable, add_tfds, add_weights, data_format
from tfm.cli.training import add_training, configured, request, run_job
from tfm.data.readers.sources import PairSources
from tfm.families import TRANSLATOR
from tfm.preparing import prepare
from tfm.tasks.translate.presets import PRESETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data = parser.add_argument_group("data (with none, the demo corpus)")
    add_repeatable(data, "--source", "A sentence a line. Each file is a corpus.")
    add_repeatable(data, "--target", "Their translations, line for line.")
    add_repeatable(data, "--pairs", "Tables of pairs, in place of --source and --target.")
    add_columns(data)
    add_weights(data)
    add_tfds(data)
    for name in ("source", "target", "pairs"):
        add_repeatable(data, f"--valid-{name}", f"As --{name}, to validate on.")
    add_format(parser)
    add_training(parser, PRESETS, "runs/translator")


def run(a: argparse.Namespace) -> None:
    a = configured(a, TRANSLATOR.task, *PRESETS["tiny"])
    valid = a.valid_source, a.valid_target, a.valid_pairs
    data = PairSources(a.source, a.target, a.pairs, a.columns, *valid, a.tfds, a.languages, data_format(a))
    run_job(partial(prepare, TRANSLATOR, data), request(a, PRESETS), a, each_core=True)
