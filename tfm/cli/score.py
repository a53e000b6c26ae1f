"""`tfm score`."""

import argparse

from tfm.cli.arguments import add_batch_size, add_input, add_model, add_prefix, input_chunks, load_model
from tfm.errors import UserError
from tfm.inference.translator import Translator
from tfm.runtime.console import json_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input(parser)
    add_batch_size(parser)
    add_prefix(parser)


def run(a: argparse.Namespace) -> None:
    model, done = load_model(a, "score"), 0
    if not isinstance(model, Translator):
        model.score([])  # so that a model which cannot score says so before it waits for a line
        if a.prefix is not None:
            raise UserError(f"--prefix does not apply to the kind of model in {a.model}")
    for lines in input_chunks(a):
        if isinstance(model, Translator):
            scores = model._score_from(done + 1, lines, a.batch_size, a.prefix)
        else:
            scores = model.score(lines, batch_size=a.batch_size)
        for score in scores:
            print(json_line(score))
        print(end="", flush=True)
        done += len(lines)
