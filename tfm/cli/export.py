"""`tfm export`."""

import argparse

from tfm.cli.arguments import add_model, load_model
from tfm.inference.exports import require_quantization
from tfm.runtime.console import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, runs_it=False)
    parser.add_argument("--format", required=True, choices=("huggingface", "ctranslate2", "onnx", "word2vec"))
    parser.add_argument("--out", required=True, metavar="PATH", help="A new or empty folder; for word2vec, a new file.")
    parser.add_argument("--quantize", choices=("int8",), help="For onnx and ctranslate2: smaller, and mostly quicker.")


def run(arguments: argparse.Namespace) -> None:
    require_quantization(arguments.format, arguments.quantize)
    options = {"quantize": arguments.quantize} if arguments.quantize else {}
    load_model(arguments, "export").export(arguments.out, format=arguments.format, **options)
    say(f"wrote {arguments.out}")
