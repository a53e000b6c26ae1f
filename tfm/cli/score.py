"""`tfm score`."""

import argparse
from collections.abc import Iterator
from functools import partial

from tfm.cli.answers import add_out, answer_inputs, require_out
from tfm.cli.arguments import add_batch_size, add_model, add_task_of_translator, load_model
from tfm.cli.inputs import add_input_or_table
from tfm.data.readers.unlabelled import Needs
from tfm.errors import UserError
from tfm.inference.lines import Lines
from tfm.inference.scoring import scoring
from tfm.runtime.console import json_line
from tfm.tasks.translate.model import Translator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input_or_table(parser)
    add_out(parser)
    add_batch_size(parser)
    add_task_of_translator(parser)


def run(a: argparse.Namespace) -> int:
    require_out(a)
    model = load_model(a, "score")
    options = {} if a.prefix is None else {"prefix": a.prefix}
    if options and not isinstance(model, Translator):
        raise UserError(f"--prefix does not apply to the kind of model in {a.model}")
    score = partial(model.score, batch_size=a.batch_size, **options)

    def answer(lines: Lines[str]) -> Iterator[str]:
        return map(json_line, score(lines))

    needs = model.needs(2) if isinstance(model, Translator) else Needs()
    return answer_inputs(a, answer, as_json=True, job=scoring(score, needs))
