"""`tfm translate`."""

import argparse
import dataclasses
from collections.abc import Iterator

from tfm.cli.arguments import add_config, add_model, add_prefix, given, load_model
from tfm.cli.lines import add_input, answer_lines
from tfm.inference.searcher import SearchConfig
from tfm.runtime.console import json_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input(parser)
    add_prefix(parser)
    parser.add_argument("--json", action="store_true", help="A JSON object a line, with scores and confidence.")
    add_config(parser, "search", SearchConfig())


def run(arguments: argparse.Namespace) -> None:
    search = dataclasses.asdict(SearchConfig(**given(arguments, SearchConfig)))
    translator = load_model(arguments, "translate")

    def answer(lines: list[str], _: int) -> Iterator[str]:
        for line, translations in zip(lines, translator.search(lines, prefix=arguments.prefix, **search), strict=True):
            if arguments.json:
                found = [dataclasses.asdict(translation) for translation in translations]
                yield json_line({"source": line, **found[0], "n_best": found})
            else:
                yield "\t".join(translation.text for translation in translations) if line.strip() else ""

    if search["shortlist"]:
        translator._require_shortlist()
    answer_lines(arguments, answer)
