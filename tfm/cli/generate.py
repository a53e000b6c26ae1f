"""`tfm generate`."""

import argparse
import dataclasses
from collections.abc import Iterator

from tfm.cli.answers import answer_inputs
from tfm.cli.arguments import add_config, add_model, given, load_model
from tfm.cli.inputs import add_input
from tfm.inference.lines import Lines
from tfm.runtime.console import json_line, printable
from tfm.tasks.language_model.sampler import SamplingConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input(parser)
    parser.add_argument("--json", action="store_true", help='{"prompt", "text"} a line, with line breaks as they are.')
    add_config(parser, "sampling", SamplingConfig())


def run(a: argparse.Namespace) -> int:
    config = SamplingConfig(**given(a, SamplingConfig))
    generator = load_model(a, "generate")

    def answer(lines: Lines[str]) -> Iterator[str]:
        for prompt, text in zip(lines, generator.generate(lines, **dataclasses.asdict(config)), strict=True):
            yield json_line({"prompt": prompt, "text": text}) if a.json else printable(text)

    return answer_inputs(a, answer, as_json=a.json)
