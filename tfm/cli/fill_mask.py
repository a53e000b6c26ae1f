"""`tfm fill-mask`."""

import argparse

from tfm.cli.arguments import add_batch_size, add_input, add_model, input_chunks, load_model
from tfm.runtime.console import json_line, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input(parser)
    add_batch_size(parser)
    parser.add_argument("--top-k", type=int, default=5, metavar="N", help="Guesses for each mask, in --json. [5]")
    parser.add_argument("--json", action="store_true", help='For each mask of a line, a list of {"token", "score"}.')


def run(a: argparse.Namespace) -> None:
    encoder = load_model(a, "fill_mask")
    for lines in input_chunks(a):
        for line, masks in zip(lines, encoder.fill_mask(lines, top_k=a.top_k, batch_size=a.batch_size), strict=True):
            print(json_line(masks) if a.json else printable(_filled(line, [guesses[0]["token"] for guesses in masks])))
        print(end="", flush=True)


def _filled(line: str, tokens: list[str]) -> str:
    text, *following = line.split("[MASK]")
    for token, after in zip(tokens, following, strict=True):
        text = (text.rstrip() + token[2:] if token.startswith("##") else text + token) + after
    return text
