"""`tfm translate`."""

import argparse
import dataclasses

from tfm.cli.arguments import add_config, add_input, add_model, add_prefix, given, input_chunks, load_model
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
    for lines in input_chunks(arguments):
        for line, translations in zip(lines, translator.search(lines, prefix=arguments.prefix, **search), strict=True):
            if arguments.json:
                found = [dataclasses.asdict(translation) for translation in translations]
                record = {"source": line, **found[0], "n_best": found}
                print(json_line(record))
            else:
                print("\t".join(translation.text for translation in translations) if line.strip() else "")
        print(end="", flush=True)
