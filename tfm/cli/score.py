"""`tfm score`."""

import argparse
from collections.abc import Iterator

from tfm.cli.arguments import add_batch_size, add_model, add_prefix, load_model
from tfm.cli.lines import add_input, answer_lines
from tfm.errors import UserError
from tfm.inference.lines import Lines
from tfm.runtime.console import json_line
from tfm.tasks.translate.model import Translator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input(parser)
    add_batch_size(parser)
    add_prefix(parser)


def run(a: argparse.Namespace) -> int:
    model = load_model(a, "score")
    options = {} if a.prefix is None else {"prefix": a.prefix}
    if options and not isinstance(model, Translator):
        raise UserError(f"--prefix does not apply to the kind of model in {a.model}")

    def answer(lines: Lines[str]) -> Iterator[str]:
        return map(json_line, model.score(lines, batch_size=a.batch_size, **options))

    return answer_lines(a, answer, as_json=True)
