"""`tfm evaluate`."""

import argparse

from tfm.cli.arguments import add_columns, add_config, add_documents, add_model, given, load_model
from tfm.config import flag
from tfm.console import json_line
from tfm.data.pairs import PairsFile
from tfm.errors import UserError
from tfm.tasks.translate.searcher import SearchConfig
from tfm.tasks.translate.translator import Translator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--data", metavar="PATH", nargs="+", action="extend", help="Pairs for a translator; raw text for an encoder."
    )
    add_documents(parser.add_argument_group("for an encoder"))
    translator = parser.add_argument_group("for a translator")
    translator.add_argument("--source", metavar="FILE", help="A sentence a line, in place of --data.")
    translator.add_argument("--target", metavar="FILE", help="Their reference translations, line for line.")
    add_columns(translator)
    add_config(parser, "a translator's search", SearchConfig(), skip=("n_best",))


def run(a: argparse.Namespace) -> None:
    if bool(a.data) == bool(a.source or a.target):
        raise UserError("give either --data, or --source and --target")
    model = load_model(a, "evaluate")
    if isinstance(model, Translator):
        _refuse(a, "documents")
        pairs = a.data and [pair for path in a.data for pair in PairsFile(path, a.columns)]
        print(json_line(model.evaluate(a.source, a.target, pairs=pairs, **given(a, SearchConfig))))
    else:
        _refuse(a, "source", "target", "columns", *SearchConfig.names())
        print(json_line(model.evaluate(a.data, documents=a.documents)))


def _refuse(arguments: argparse.Namespace, *names: str) -> None:
    for name in names:
        if getattr(arguments, name, None) is not None:
            raise UserError(f"{flag(name)} does not apply to the kind of model in {arguments.model}")
