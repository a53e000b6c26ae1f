"""`tfm pretrain`."""

import argparse
from functools import partial
from typing import Any

from tfm.api import prepare_pretraining
from tfm.cli.arguments import add_documents, add_tfds
from tfm.cli.training import add_training, request, run_job
from tfm.data.readers.sources import TextSources
from tfm.families import BACKBONES, resolve
from tfm.training.sparse import SparseConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="KIND")
    for name, kind in BACKBONES.items():
        command = kinds.add_parser(name, help=kind.summary, description=kind.summary)
        data = command.add_argument_group("data (UTF-8, plain or .gz; with none, the demo corpus)")
        paths: dict[str, Any] = {"metavar": "PATH", "nargs": "+", "action": "extend"}
        data.add_argument("--text", help="Files, folders or globs: text, <doc> blocks or JSON Lines.", **paths)
        data.add_argument("--valid-text", help="To validate on; if not given, some text is held out.", **paths)
        add_documents(data)
        add_tfds(data)
        command.set_defaults(classic=False)
        if kind.classic:
            command.add_argument(
                "--classic", action="store_true", help="The paper's architecture, at the preset's size."
            )
        add_training(command, resolve(kind.presets), f"runs/{name}", kind.unused)


def run(a: argparse.Namespace) -> None:
    data = TextSources(a.text, a.valid_text, a.documents, a.tfds)
    presets = resolve(BACKBONES[a.kind].presets)
    dense = not isinstance(presets["tiny"].training, SparseConfig)
    run_job(partial(prepare_pretraining, a.kind, data, a.classic), request(a, presets), a, each_core=dense)
