"""`tfm generate`."""

import argparse

from tfm.cli.arguments import add_config, add_input, add_model, given, input_chunks, load_model
from tfm.inference.sampler import SamplingConfig
from tfm.runtime.console import json_line, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input(parser)
    parser.add_argument("--json", action="store_true", help='{"prompt", "text"} a line, with line breaks as they are.')
    add_config(parser, "sampling", SamplingConfig())


def run(a: argparse.Namespace) -> None:
    config = SamplingConfig(**given(a, SamplingConfig))
    generator, done = load_model(a, "generate"), 0
    for lines in input_chunks(a):
        for prompt, text in zip(lines, generator._generate_from(done, lines, config), strict=True):
            print(json_line({"prompt": prompt, "text": text}) if a.json else printable(text))
        print(end="", flush=True)
        done += len(lines)
