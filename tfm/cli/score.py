"""`tfm score`."""

import argparse
from collections.abc import Iterator

from tfm.cli.arguments import add_batch_size, add_model, add_prefix, load_model
from tfm.cli.lines import add_input, answer_lines
from tfm.errors import UserError
from tfm.inference.translator import Translator
from tfm.runtime.console import json_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input(parser)
    add_batch_size(parser)
    add_prefix(parser)


def run(a: argparse.Namespace) -> None:
    model = load_model(a, "score")
    if not isinstance(model, Translator):
        model.score([])  # so that a model which cannot score says so before it waits for a line
        if a.prefix is not None:
            raise UserError(f"--prefix does not apply to the kind of model in {a.model}")

    def answer(lines: list[str], done: int) -> Iterator[str]:
        if isinstance(model, Translator):
            return map(json_line, model._score_from(done + 1, lines, a.batch_size, a.prefix))
        return map(json_line, model.score(lines, batch_size=a.batch_size))

    answer_lines(a, answer)
