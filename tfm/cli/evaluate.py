"""`tfm evaluate`."""

import argparse
from typing import Any

from tfm.cli.arguments import (
    add_columns,
    add_config,
    add_documents,
    add_format,
    add_label_columns,
    add_model,
    add_repeatable,
    add_task_of_translator,
    add_text_options,
    add_tfds,
    given,
    load_model,
)
from tfm.cli.predict import add_head_options, head_options
from tfm.config import flag
from tfm.data.readers.files import Format
from tfm.data.readers.tfds import open_tfds
from tfm.errors import UserError
from tfm.loading import load
from tfm.runtime.console import json_line, warn
from tfm.tasks.finetune.model import Predictor
from tfm.tasks.pretraining.model import Pretrained
from tfm.tasks.search.evaluation import BeirConfig
from tfm.tasks.translate.model import Translator
from tfm.tasks.translate.network import SearchConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_repeatable(parser, "--data", "Pairs, raw text or labelled data, as in training.", metavar="PATH")
    add_repeatable(parser, "--minimal-pairs", "For a BERT or a GPT: a good sentence and a bad one in each row.")
    add_tfds(parser)
    parser.add_argument("--split", metavar="NAME", help="Of that data set, or of --beir's judgements. [test]")
    parser.add_argument(
        "--predictions", metavar="F.jsonl", help="Gets the answer to each example, unless the data is raw text."
    )
    add_format(parser)
    add_documents(parser.add_argument_group("for BERT, GPT and ELMo, which take --text-columns too"))
    add_label_columns(parser.add_argument_group("for a fine-tuned model, or word vectors"))
    add_head_options(parser)
    search = parser.add_argument_group("for search")
    search.add_argument("--beir", metavar="DIR", help="A folder with corpus.jsonl, queries.jsonl and qrels/.")
    search.add_argument("--rerank", metavar="MODEL", help="A reranker, to order each query's best documents again.")
    add_config(parser, "with --beir", BeirConfig(), skip=("split", "batch_size"))
    translator = parser.add_argument_group("for a translator")
    add_repeatable(translator, "--source", "A sentence a line, in place of --data.", several=False)
    add_repeatable(translator, "--target", "Their reference translations, line for line.", several=False)
    add_columns(translator)
    add_task_of_translator(translator)
    add_text_options(translator, argparse.SUPPRESS)
    add_config(parser, "a translator's search", SearchConfig(), skip=("n_best",))


def run(a: argparse.Namespace) -> None:
    kinds_of_data = a.data, a.source or a.target, a.tfds, a.minimal_pairs, a.beir
    if sum(map(bool, kinds_of_data)) != 1 or (a.split and not a.tfds and not a.beir):
        raise UserError(
            "give either --data, or --source and --target, or --tfds with its --split and --languages, "
            "or --minimal-pairs, or --beir"
        )
    if not a.beir and (lone := [name for name in ("rerank", "rerank_top", "dimensions") if getattr(a, name, None)]):
        raise UserError(f"{flag(lone[0])} goes with --beir")
    model = load_model(a, "evaluate")
    searching, adjusted, format = given(a, SearchConfig), head_options(a), given(a, Format)
    pairs = ("tfds", "languages", "source", "target", "columns", "prefix", "segment", "markup", "glossary", *searching)
    table = ("text_columns", "label_column", "header")
    corpus = ("beir", "rerank", "rerank_top", "dimensions")
    everything = {*pairs, *table, *adjusted, *corpus, "documents", "ignore_label", "predictions", "minimal_pairs"}

    def taken(*names: str) -> dict[str, Any]:
        _refuse(a, everything - set(names))
        return {name: getattr(a, name) for name in names if name in a} | format

    if a.beir and isinstance(model, Pretrained):
        options = taken(*corpus, "split", "batch_size", "predictions")
        options["rerank"] = a.rerank and load(a.rerank, dtype=a.dtype)
        scores = Pretrained.evaluate(model, **options)
    elif isinstance(model, Translator):
        options = taken(*pairs, "predictions")
        if options.pop("tfds"):
            languages = options.pop("languages") or model.limits.languages or ()
            a.data, _ = open_tfds(a.tfds, languages, a.split or "test")
        scores = model.evaluate(pairs=a.data, **options)
    elif isinstance(model, Predictor):
        scores = model.evaluate(a.data, **taken(*table, "ignore_label", "batch_size", "predictions", *adjusted))
    elif hasattr(model, "nearest"):
        scores = model.evaluate(a.data, **taken(*table))
    elif a.minimal_pairs:
        scores = model.evaluate(**taken("minimal_pairs", "text_columns", "predictions"))
    elif a.tfds:
        taken("tfds", "documents")
        if a.documents:
            warn("--documents does not apply to --tfds, where each record's text is a document")
        scores = model.evaluate_text(open_tfds(a.tfds, None, a.split or "test")[0])
    else:
        scores = model.evaluate(a.data, **taken("documents", "text_columns"))
    print(json_line(scores))


def _refuse(arguments: argparse.Namespace, names: set[str]) -> None:
    subject = "--beir" if arguments.beir and "beir" not in names else f"the kind of model in {arguments.model}"
    for name in sorted(names):
        if getattr(arguments, name, None) is not None:
            raise UserError(f"{flag(name)} does not apply to {subject}")
