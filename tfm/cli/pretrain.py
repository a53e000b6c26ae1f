"""`tfm pretrain`."""

import argparse
from functools import partial

from tfm.cli.arguments import add_documents, add_format, add_repeatable, add_tfds, add_weights, data_format
from tfm.cli.training import add_training, configured, request, run_job
from tfm.data.readers.sources import TextSources
from tfm.families import BACKBONES, resolve
from tfm.preparing import prepare_pretraining
from tfm.training.sparse import SparseConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="KIND")
    for name, kind in BACKBONES.items():
        command = kinds.add_parser(name, help=kind.summary, description=kind.summary)
        data = command.add_argument_group("data (with none, the demo corpus)")
        add_repeatable(data, "--text", "Files, folders or globs: text, <doc> blocks or tables.", metavar="PATH")
        add_repeatable(data, "--valid-text", "To validate on; if not given, some text is held out.", metavar="PATH")
        add_repeatable(data, "--text-columns", "Of a table: names, or numbers from 0. [text]", metavar="C")
        add_documents(data)
        if "weights" not in kind.unused:
            add_weights(data)
        add_tfds(data)
        add_format(command)
        command.set_defaults(classic=False, weights=None)
        if kind.classic:
            command.add_argument(
                "--classic", action="store_true", help="The paper's architecture, at the preset's size."
            )
        add_training(command, resolve(kind.presets), f"runs/{name}", kind.unused)


def run(a: argparse.Namespace) -> None:
    presets = resolve(BACKBONES[a.kind].presets)
    a = configured(a, BACKBONES[a.kind].task, *presets["tiny"])
    data = TextSources(a.text, a.valid_text, a.documents, a.tfds, a.text_columns, data_format(a))
    dense = not isinstance(presets["tiny"].training, SparseConfig)
    run_job(partial(prepare_pretraining, a.kind, data, a.classic), request(a, presets), a, each_core=dense)
