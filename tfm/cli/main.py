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

COMMANDS = {
    "train": "train a translator from raw text",
    "translate": "translate lines with a trained translator",
    "pretrain": "pretrain BERT, GPT, ELMo, word2vec or GloVe on raw text",
    "finetune": "fine-tune a pretrained model on labelled data",
    "predict": "label lines with a fine-tuned model",
    "fill-mask": "guess each [MASK] in lines of text",
    "generate": "continue each prompt with a GPT",
    "score": "give the log-probability of each line",
    "nearest": "find the nearest words to a word, or to a sum of words",
    "embed": "write a vector for each line of text",
    "probe": "score each layer of a model on labelled data",
    "evaluate": "score a model on held-out data",
    "compare": "set the settings, scores and curves of runs side by side",
    "attention": "draw a model's attention on a text",
    "export": "write a model in another library's format",
}


def parse(argv: Sequence[str]) -> tuple[ModuleType, argparse.Namespace]:
    parser = Parser(prog="tfm", description="The Transformer and BERT in JAX and Flax.")
    parser.add_argument("--version", action="version", version=f"tfm {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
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
    argv = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        command, arguments = parse(argv)
        arguments.started = started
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
