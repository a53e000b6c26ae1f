"""`tfm attention`."""

import argparse

from tfm.cli.arguments import add_model, add_task_of_translator, load_model
from tfm.errors import UserError
from tfm.runtime.console import say
from tfm.runtime.outputs import require_output
from tfm.viz.attention import SUFFIXES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("text", metavar="TEXT", help="In quotes.")
    parser.add_argument(
        "--second",
        metavar="TEXT",
        help="An encoder's text B, or a translator's target in place of its own translation.",
    )
    add_task_of_translator(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="The page as .html, or heat maps as .png or .svg.")


def run(a: argparse.Namespace) -> None:
    require_output("--out", a.out, SUFFIXES)
    model = load_model(a, "attention")
    options = {} if a.prefix is None else {"prefix": a.prefix}
    if options and not hasattr(model, "translate"):
        raise UserError(f"--prefix does not apply to the kind of model in {a.model}")
    model.attention(a.text, a.second, **options).save(a.out)
    say(f"wrote {a.out}")
