"""`tfm predict`."""

import argparse
from collections.abc import Iterator
from typing import Any

from tfm.cli.answers import add_out, answer_inputs, require_out
from tfm.cli.arguments import add_batch_size, add_config, add_model, load_model
from tfm.cli.inputs import add_input_or_table
from tfm.config import Config
from tfm.inference.lines import Lines
from tfm.runtime.console import json_line
from tfm.tasks.classify.problem import ClassifyingConfig
from tfm.tasks.qa.problem import Answering, AnsweringConfig

_ADJUSTABLE: dict[str, tuple[type[Config], tuple[str, ...]]] = {
    "windows (as in training if not set; all but --length are for qa)": (AnsweringConfig, Answering.adjustable),
    "several labels (as in training if not set)": (ClassifyingConfig, ("threshold", "label_separator")),
}


def add_head_options(parser: argparse.ArgumentParser) -> None:
    for title, (config, names) in _ADJUSTABLE.items():
        add_config(parser, title, config(), tuple(name for name in config.names() if name not in names), False)


def head_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for _, names in _ADJUSTABLE.values() for name in names if name in arguments}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input_or_table(parser)
    add_out(parser)
    add_batch_size(parser)
    parser.add_argument("--top-k", type=int, metavar="N", help="Give the scores of the N likeliest labels only.")
    group = parser.add_argument_group("with no training, by a model of NLI or a sentence embedder")
    group.add_argument("--labels", nargs="+", action="extend", metavar="NAME", help="The classes to pick among.")
    help = "A sentence with {} for a label. ['This example is {}.' for NLI, or else the label alone]"
    group.add_argument("--template", metavar="TEXT", help=help)
    add_head_options(parser)


def run(a: argparse.Namespace) -> int:
    require_out(a)
    predictor = load_model(a, "predict")
    options = {"batch_size": a.batch_size, "top_k": a.top_k, "labels": a.labels, "template": a.template}
    options |= head_options(a)

    def answer(lines: Lines[str]) -> Iterator[str]:
        return map(json_line, predictor.predict(lines, **options))

    return answer_inputs(a, answer, as_json=True, job=predictor.predicting(**options))
