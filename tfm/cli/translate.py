"""`tfm translate`."""

import argparse
import dataclasses
import sys
from collections.abc import Iterator

from tfm.cli.answers import add_out, answer_inputs, require_out
from tfm.cli.arguments import (
    add_config,
    add_model,
    add_task_of_translator,
    add_text_options,
    data_format,
    given,
    load_model,
)
from tfm.cli.inputs import add_input_or_table
from tfm.data.markup.files import format_of
from tfm.errors import UserError
from tfm.inference.lines import Lines
from tfm.runtime.console import json_line, say
from tfm.tasks.translate.network import SearchConfig
from tfm.tasks.translate.texts import TextOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input_or_table(parser)
    add_out(parser)
    parser.epilog = "--input may also be a document in HTML, Markdown, PO, XLIFF or SRT, and --out is then one too."
    add_task_of_translator(parser)
    add_text_options(parser)
    parser.add_argument(
        "--json", action="store_true", help="A JSON object a line, with scores, confidence and alignment."
    )
    add_config(parser, "search", SearchConfig())


def run(arguments: argparse.Namespace) -> int:
    config = SearchConfig(**given(arguments, SearchConfig), scores_tokens=arguments.json)
    if any(map(format_of, arguments.input or ())):
        return _translate_file(arguments, config)
    if arguments.out and (arguments.json or config.n_best > 1):
        raise UserError("--out gets one translation for each row; leave out --json and --n-best, or --out")
    require_out(arguments, arguments.glossary)
    translator = load_model(arguments, "translate")
    options = translator.text_options(vars(arguments) | {"align": arguments.json})

    def answer(lines: Lines[str]) -> Iterator[str]:
        for line, translations in zip(lines, translator.search_lines(lines, options, config), strict=True):
            if arguments.json:
                found = [dataclasses.asdict(translation) for translation in translations]
                yield json_line({"source": line, **found[0], "n_best": found})
            else:
                texts = (" ".join(translation.text.splitlines()) for translation in translations)  # of a table's cell
                yield "\t".join(texts) if line.strip() else ""

    return answer_inputs(arguments, answer, as_json=arguments.json, job=translator.translating(options, config))


def _translate_file(arguments: argparse.Namespace, config: SearchConfig) -> int:
    file, *others = arguments.input
    if others or arguments.json or config.n_best > 1 or arguments.text_columns:
        raise UserError(
            "a document is translated by itself; leave out other inputs, --json, --n-best and --text-columns"
        )
    translator, encoding = load_model(arguments, "translate"), data_format(arguments).encoding
    if arguments.out:
        translator.translate_file(file, arguments.out, encoding=encoding, **given(arguments, TextOptions, SearchConfig))
        say(f"wrote {arguments.out}")
    else:
        sys.stdout.buffer.write(
            translator.translated_file(file, encoding, translator.text_options(vars(arguments)), config)
        )
    return 0
