"""`tfm distill`."""

import argparse

from tfm.cli.arguments import add_config, add_documents, add_repeatable, add_task_of_translator
from tfm.cli.training import add_rarer_flags, add_run, run_training
from tfm.runs.spec import DISTILL
from tfm.training.config import TrainingConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "teacher", nargs="?", metavar="TEACHER", help="A run folder, a Hugging Face folder, or a Hub name."
    )
    data = parser.add_argument_group("text, which needs no labels")
    add_repeatable(data, "--text", "Lines or tables, as the teacher takes them. For a BERT, documents.", metavar="PATH")
    add_repeatable(data, "--valid-text", "To validate on; if not given, some text is held out.", metavar="PATH")
    data.add_argument("--valid-size", type=int, metavar="N", help="The most texts to hold out.")
    data.add_argument("--text-columns", nargs="+", metavar="C", help="In a table: names, or numbers from 0.")
    data.add_argument("--header", action=argparse.BooleanOptionalAction, help="Whether a table's first row is names.")
    add_documents(data)

    student = parser.add_argument_group("student")
    student.add_argument("--student", metavar="MODEL", help="To start from. [the teacher, with a third of its blocks]")
    student.add_argument("--layers", type=int, metavar="N", help="Keep this many of its blocks, evenly spaced.")
    student.add_argument("--decoder-layers", type=int, metavar="N", help="And so many of a translator's decoder.")
    student.add_argument("--length", type=int, metavar="N", help="The most tokens in one window or row.")
    student.add_argument("--batch-size", type=int, metavar="N", help="Examples in one update, for a model with a head.")
    student.add_argument("--dropout", type=float, metavar="X", help="In the student.")
    add_task_of_translator(parser.add_argument_group("for a translator"))
    add_run(parser, "runs/student", adapts=False)
    add_config(parser, "training (the defaults follow the student and the text)", TrainingConfig(epochs=1), shown=False)
    add_rarer_flags(parser)


def run(a: argparse.Namespace) -> None:
    run_training(DISTILL, a)
