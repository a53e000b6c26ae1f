"""`tfm pretrain`."""

import argparse
from typing import Any

from tfm.cli.arguments import add_documents, add_tfds
from tfm.cli.training import add_training, finish, request
from tfm.tasks.masked_lm.presets import PRESETS
from tfm.tasks.masked_lm.runs import open_texts, prepare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="KIND")
    bert = kinds.add_parser("bert", help="masked LM and next-sentence prediction")
    data = bert.add_argument_group("data (UTF-8, plain or .gz; with none, the demo corpus)")
    paths: dict[str, Any] = {"metavar": "PATH", "nargs": "+", "action": "extend"}
    data.add_argument("--text", help="Files, folders or globs: text, <doc> blocks or JSON Lines.", **paths)
    data.add_argument("--valid-text", help="To validate on; if not given, some text is held out.", **paths)
    add_documents(data)
    add_tfds(data)
    bert.add_argument("--classic", action="store_true", help="The paper's architecture, at the preset's size.")
    add_training(bert, PRESETS, "runs/bert")


def run(a: argparse.Namespace) -> None:
    data = a.text, a.valid_text, a.documents, a.tfds
    finish(lambda asked: prepare(*open_texts(*data), asked, a.classic), request(a, PRESETS), a)
