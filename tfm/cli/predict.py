"""`tfm predict`."""

import argparse
from typing import Any

from tfm.cli.arguments import add_batch_size, add_config, add_input, add_model, given, input_chunks, load_model
from tfm.inference.problems.qa import Answering, AnsweringConfig
from tfm.runtime.console import json_line


def add_window_options(parser: argparse.ArgumentParser) -> None:
    others = tuple(name for name in AnsweringConfig.names() if name not in Answering.adjustable)
    add_config(
        parser, "windows (as in training if not set; all but --length are for qa)", AnsweringConfig(), others, False
    )


def window_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in given(arguments, AnsweringConfig).items() if name in Answering.adjustable}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input(parser)
    add_batch_size(parser)
    add_window_options(parser)


def run(a: argparse.Namespace) -> None:
    predictor, done = load_model(a, "predict"), 0
    for lines in input_chunks(a):
        for prediction in predictor._predict_from(done + 1, lines, a.batch_size, window_options(a)):
            print(json_line(prediction))
        print(end="", flush=True)
        done += len(lines)
