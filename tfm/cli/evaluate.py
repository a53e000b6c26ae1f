"""`tfm evaluate`."""

import argparse

import tfm
from tfm.cli.arguments import add_columns, add_config, add_model, given
from tfm.console import json_line
from tfm.data.pairs import PairsFile
from tfm.tasks.translate.searcher import SearchConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--source", metavar="FILE", help="A sentence a line.")
    parser.add_argument("--target", metavar="FILE", help="Their reference translations, line for line.")
    parser.add_argument("--data", metavar="FILE", nargs="+", help="Files of pairs, in place of the two above.")
    add_columns(parser)
    add_config(parser, "search", SearchConfig(), skip=("n_best",))


def run(a: argparse.Namespace) -> None:
    if a.data and (a.source or a.target):
        raise tfm.UserError("give either --data, or --source and --target")
    translator = tfm.load(a.model, checkpoint=a.checkpoint, dtype=a.dtype)
    pairs = a.data and [pair for path in a.data for pair in PairsFile(path, a.columns)]
    print(json_line(translator.evaluate(a.source, a.target, pairs=pairs, **given(a, SearchConfig))))
