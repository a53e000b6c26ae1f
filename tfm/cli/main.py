"""The `tfm` command. Only the subcommand that runs is imported."""

import argparse
import importlib
import io
import os
import sys
import time
from collections.abc import Sequence
from types import ModuleType

from tfm import __version__
from tfm.cli.arguments import Parser
from tfm.errors import UserError
from tfm.runtime.console import say

# What each does, and an example.
COMMANDS = {
    "train": ("train a translator from raw text", "tfm train --source train.en --target train.de --out runs/en-de"),
    "translate": ("translate lines with a trained translator", 'echo "A dog runs." | tfm translate runs/en-de'),
    "pretrain": (
        "pretrain BERT, GPT, ELMo, word2vec or GloVe on raw text",
        "tfm pretrain bert --text corpus/ --out runs/bert",
    ),
    "finetune": (
        "fine-tune a pretrained model on labelled data",
        "tfm finetune classify --model runs/bert --train reviews.csv --out runs/reviews",
    ),
    "distill": (
        "teach a smaller model a trained one's answers",
        "tfm distill runs/reviews --text unlabelled.txt --out runs/student",
    ),
    "predict": ("label lines with a fine-tuned model", 'echo "Worth every minute." | tfm predict runs/reviews'),
    "fill-mask": ("guess each [MASK] in lines of text", 'echo "The sky is [MASK]." | tfm fill-mask runs/bert'),
    "generate": ("continue each prompt with a GPT", 'echo "Once upon a time" | tfm generate runs/gpt'),
    "score": ("give the log-probability of each line", "tfm score runs/gpt --input lines.txt"),
    "nearest": (
        "find the nearest words to a word, or to a sum of words",
        'echo "king - man + woman" | tfm nearest runs/word2vec',
    ),
    "embed": ("write a vector for each line of text", "tfm embed runs/bert --input lines.txt --out vectors.npy"),
    "probe": (
        "score each layer of a model on labelled data",
        "tfm probe classify --model runs/bert --train reviews.csv",
    ),
    "evaluate": ("score a model on held-out data", "tfm evaluate runs/reviews --data test.csv"),
    "compare": ("set the settings, scores and curves of runs side by side", "tfm compare runs/first runs/second"),
    "attention": ("draw a model's attention on a text", 'tfm attention runs/bert "The cat sat." --out cat.html'),
    "export": ("write a model in another library's format", "tfm export runs/bert --format onnx --out bert-onnx"),
    "serve": ("answer requests over HTTP, with a page to try the model", "tfm serve runs/reviews --port 8000"),
}


def parse(argv: Sequence[str]) -> tuple[ModuleType, argparse.Namespace]:
    parser = Parser(prog="tfm", description="The Transformer and BERT in JAX and Flax.", example=COMMANDS["train"][1])
    parser.add_argument("--version", action="version", version=f"tfm {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, example) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, example=example)
        if name == argv[0]:
            command = importlib.import_module("tfm.cli." + name.replace("-", "_"))
            command.add_arguments(subparser)
    arguments, others = parser.parse_known_args(argv)
    if others:
        is_text = "input" in arguments and not others[0].startswith("-")
        piped = "pipe the text in, or give --input FILE; " if is_text else ""
        raise UserError(f"unrecognized arguments: {' '.join(others)}; {piped}see tfm {arguments.command} --help")
    return command, arguments


def main(argv: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    is_whole_process = argv is None
    argv = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        command, arguments = parse(argv)
        arguments.started, arguments.is_whole_process = started, is_whole_process
        status = command.run(arguments) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would try to flush again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return status
