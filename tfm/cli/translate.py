"""`tfm translate`."""

import argparse
import dataclasses
from collections.abc import Iterator

from tfm.cli.answers import add_out, answer_inputs, require_out
from tfm.cli.arguments import add_config, add_model, add_segment, add_task_of_translator, given, load_model
from tfm.cli.inputs import add_input_or_table
from tfm.errors import UserError
from tfm.inference.lines import Lines
from tfm.runtime.console import json_line
from tfm.tasks.translate.searcher import SearchConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input_or_table(parser)
    add_out(parser)
    add_task_of_translator(parser)
    add_segment(parser)
    parser.add_argument("--json", action="store_true", help="A JSON object a line, with scores and confidence.")
    add_config(parser, "search", SearchConfig())


def run(arguments: argparse.Namespace) -> int:
    search = dataclasses.asdict(SearchConfig(**given(arguments, SearchConfig)))
    if arguments.out and (arguments.json or search["n_best"] > 1):
        raise UserError("--out gets one translation for each row; leave out --json and --n-best, or --out")
    require_out(arguments)
    translator = load_model(arguments, "translate")

    def answer(lines: Lines[str]) -> Iterator[str]:
        searched = translator.search(lines, prefix=arguments.prefix, segment=arguments.segment, **search)
        for line, translations in zip(lines, searched, strict=True):
            if arguments.json:
                found = [dataclasses.asdict(translation) for translation in translations]
                yield json_line({"source": line, **found[0], "n_best": found})
            else:
                yield "\t".join(translation.text for translation in translations) if line.strip() else ""

    job = translator.translating(arguments.prefix, arguments.segment, SearchConfig(**search))
    return answer_inputs(arguments, answer, as_json=arguments.json, job=job)
