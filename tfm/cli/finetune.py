"""`tfm finetune`."""

import argparse
from functools import partial

from tfm.cli.arguments import add_config, add_labelled, columns, given
from tfm.cli.training import add_run, configured, run_job
from tfm.errors import UserError
from tfm.layers.config import TransformerConfig
from tfm.preparing import prepare_finetuning
from tfm.runs.request import Request
from tfm.tasks.finetune.presets import DROPOUT, RECIPES
from tfm.tasks.problems import PROBLEMS
from tfm.training.config import TrainingConfig

SUMMARIES = {
    "classify": "a class for a text or a pair, from a table",
    "regress": "a number for a text or a pair, from a table",
    "tag": "a tag for each word, from CoNLL columns or CoNLL-U",
    "qa": "the span of a context that answers a question, from SQuAD's JSON",
    "choose": "the right choice for a context, from a table",
    "embed": "vectors for search, from a table of texts that belong together",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="KIND")
    for name, summary in SUMMARIES.items():
        kind = kinds.add_parser(name, help=summary, description=summary)
        add_labelled(kind, has_columns=name != "qa", required=False, has_labels=name != "embed")
        group = add_run(kind, f"runs/{name}")
        group.add_argument("--preset", choices=RECIPES, help="The recipe; by the model's size if not set.")
        group.add_argument("--dropout", type=float, metavar="X", default=argparse.SUPPRESS, help=f"[{DROPOUT}]")
        add_config(kind, "task", PROBLEMS[name].Options())
        add_config(kind, "training (the defaults follow the model's size and the data's)", RECIPES["tiny"], shown=False)


def run(a: argparse.Namespace) -> None:
    configs = TransformerConfig, TrainingConfig, PROBLEMS[a.kind].Options
    a = configured(a, a.kind, *configs)
    if lacking := [f"--{name}" for name in ("model", "train") if getattr(a, name) is None]:
        raise UserError(f"the following arguments are required: {', '.join(lacking)}; see tfm finetune {a.kind} --help")
    options = given(a, *configs)
    request = Request(a.out, a.preset, cache=a.cache, options=options)
    run_job(partial(prepare_finetuning, a.kind, a.model, a.train, a.valid, columns(a)), request, a)
