"""`tfm finetune`."""

import argparse

from tfm.catalogue import SEARCHING, problem_named
from tfm.cli.arguments import add_config, add_labelled
from tfm.cli.training import add_rarer_flags, add_run, run_training
from tfm.tasks.finetune.presets import DROPOUT, RECIPES

# What each kind learns, and the file of its example.
KINDS = {
    "classify": ("a class for a text or a pair, from a table", "reviews.csv"),
    "regress": ("a number for a text or a pair, from a table", "ratings.csv"),
    "tag": ("a tag for each word, from CoNLL columns or CoNLL-U", "names.conll"),
    "qa": ("the span of a context that answers a question, from SQuAD's JSON", "answers.json"),
    "choose": ("the right choice for a context, from a table", "quiz.csv"),
    "embed": ("vectors for search, from a table of texts that belong together", "questions.csv"),
    "rerank": ("a score of how well a text answers a query, from the same tables", "questions.csv"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="KIND")
    for name, (summary, file) in KINDS.items():
        example = f"tfm finetune {name} --model google-bert/bert-base-cased --train {file} --out runs/{name}"
        kind = kinds.add_parser(name, help=summary, description=summary, example=example)
        searches = name in SEARCHING
        add_labelled(kind, has_columns=name != "qa", required=False, has_labels=name != "embed", searches=searches)
        add_config(kind, "task", problem_named(name).Options())
        group = add_run(kind, f"runs/{name}")
        group.add_argument("--preset", choices=RECIPES, help="The recipe; by the model's size if not set.")
        group.add_argument("--dropout", type=float, metavar="X", help=f"In the model and its head. [{DROPOUT}]")
        group.add_argument("--layers", type=int, metavar="N", help="Keep this many of its blocks, evenly spaced.")
        add_config(kind, "training (the defaults follow the model's size and the data's)", RECIPES["tiny"], shown=False)
        add_rarer_flags(kind)


def run(a: argparse.Namespace) -> None:
    run_training(a.kind, a)
