"""`tfm fill-mask`."""

import argparse
from collections.abc import Iterator

from tfm.cli.answers import answer_inputs
from tfm.cli.arguments import add_batch_size, add_model, load_model
from tfm.cli.inputs import add_input
from tfm.inference.lines import Lines
from tfm.runtime.console import json_line, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input(parser)
    add_batch_size(parser)
    parser.add_argument("--top-k", type=int, default=5, metavar="N", help="Guesses for each mask, in --json. [5]")
    parser.add_argument("--json", action="store_true", help='For each mask of a line, a list of {"token", "score"}.')


def run(a: argparse.Namespace) -> int:
    encoder = load_model(a, "fill_mask")
    encoder.fill_mask([])  # refuses a model that has no mask token

    def answer(lines: Lines[str]) -> Iterator[str]:
        for line, masks in zip(lines, encoder.fill_mask(lines, top_k=a.top_k, batch_size=a.batch_size), strict=True):
            best = {number: guesses[0]["token"] for number, guesses in enumerate(masks)}
            yield json_line(masks) if a.json else printable(encoder.filled(line, best))

    return answer_inputs(a, answer, as_json=a.json)
