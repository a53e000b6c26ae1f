"""`tfm evaluate`."""

import argparse

from tfm.cli.arguments import (
    add_columns,
    add_config,
    add_documents,
    add_label_columns,
    add_model,
    add_tfds,
    given,
    load_model,
)
from tfm.cli.predict import add_window_options, window_options
from tfm.config import flag
from tfm.data.readers.documents import Documents
from tfm.data.readers.pairs import PairsFile
from tfm.data.readers.tfds import open_tfds
from tfm.errors import UserError
from tfm.inference.predictor import Predictor
from tfm.inference.searcher import SearchConfig
from tfm.inference.translator import Translator
from tfm.inference.word_vectors import WordVectors
from tfm.runtime.console import json_line
from tfm.training.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--data", metavar="PATH", nargs="+", action="extend", help="Pairs, raw text or labelled data, as in training."
    )
    add_tfds(parser, languages=True)
    parser.add_argument("--split", metavar="NAME", help="Of that data set. [test]")
    add_documents(parser.add_argument_group("for BERT, GPT and ELMo"))
    add_label_columns(parser.add_argument_group("for a fine-tuned model, or word vectors"))
    add_window_options(parser)
    translator = parser.add_argument_group("for a translator")
    translator.add_argument("--source", metavar="FILE", help="A sentence a line, in place of --data.")
    translator.add_argument("--target", metavar="FILE", help="Their reference translations, line for line.")
    add_columns(translator)
    add_config(parser, "a translator's search", SearchConfig(), skip=("n_best",))


def run(a: argparse.Namespace) -> None:
    if bool(a.data) + bool(a.source or a.target) + bool(a.tfds) != 1 or ((a.split or a.languages) and not a.tfds):
        raise UserError("give either --data, or --source and --target, or --tfds with its --split and --languages")
    model = load_model(a, "evaluate")
    searching, labelled = given(a, SearchConfig), ["text_columns", "label_column", "header"]
    others = {
        "tfds",
        "languages",
        "source",
        "target",
        "columns",
        "documents",
        *searching,
        *labelled,
        *window_options(a),
    }
    if isinstance(model, Translator):
        _refuse(a, others - {"tfds", "languages", "source", "target", "columns", *searching})
        pairs = a.data and [pair for path in a.data for pair in PairsFile(path, a.columns)]
        if a.tfds:
            languages = a.languages or Run(a.model).settings().get("languages", ())
            pairs, _ = open_tfds(a.tfds, languages, a.split or "test")
        scores = model.evaluate(a.source, a.target, pairs=pairs, **searching)
    elif isinstance(model, Predictor):
        taken = {name: getattr(a, name) for name in (*labelled, "batch_size") if name in a} | window_options(a)
        _refuse(a, others - set(taken))
        scores = model.evaluate(a.data, **taken)
    elif isinstance(model, WordVectors):
        _refuse(a, others - set(labelled))
        scores = model.evaluate(a.data, **{name: getattr(a, name) for name in labelled})
    else:
        _refuse(a, others - {"tfds", "documents"})
        scores = model._score(
            open_tfds(a.tfds, None, a.split or "test")[0] if a.tfds else Documents(a.data, a.documents)
        )
    print(json_line(scores))


def _refuse(arguments: argparse.Namespace, names: set[str]) -> None:
    for name in sorted(names):
        if getattr(arguments, name, None) is not None:
            raise UserError(f"{flag(name)} does not apply to the kind of model in {arguments.model}")
