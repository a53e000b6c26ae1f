"""`tfm export`."""

import argparse

from tfm.cli.arguments import add_model, load_model
from tfm.runtime.console import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, runs_it=False)
    parser.add_argument("--format", required=True, choices=("huggingface", "ctranslate2", "onnx", "word2vec"))
    parser.add_argument("--out", required=True, metavar="PATH", help="A new or empty folder; for word2vec, a new file.")


def run(arguments: argparse.Namespace) -> None:
    load_model(arguments, "export").export(arguments.out, format=arguments.format)
    say(f"wrote {arguments.out}")
