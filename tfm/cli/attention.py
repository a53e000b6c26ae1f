"""`tfm attention`."""

import argparse

from tfm.cli.arguments import add_model, load_model
from tfm.runtime.console import say
from tfm.viz.attention import require_savable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("text", metavar="TEXT", help="In quotes.")
    parser.add_argument(
        "--second",
        metavar="TEXT",
        help="An encoder's text B, or a translator's target in place of its own translation.",
    )
    parser.add_argument("--out", required=True, metavar="FILE", help="The page as .html, or heat maps as .png or .svg.")


def run(a: argparse.Namespace) -> None:
    require_savable(a.out)
    load_model(a, "attention").attention(a.text, a.second).save(a.out)
    say(f"wrote {a.out}")
