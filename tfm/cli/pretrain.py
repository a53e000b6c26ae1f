"""`tfm pretrain`."""

import argparse

from tfm.catalogue import BACKBONES, imported
from tfm.cli.arguments import add_documents, add_repeatable, add_tfds, add_weights
from tfm.cli.training import add_switch, add_training, run_training

EXAMPLE = "tfm pretrain {0} --text corpus/ --out runs/{0}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="KIND")
    for name, kind in BACKBONES.items():
        command = kinds.add_parser(name, help=kind.summary, description=kind.summary, example=EXAMPLE.format(name))
        data = command.add_argument_group("data (with none, the demo corpus)")
        add_repeatable(data, "--text", "Files, folders or globs: text, <doc> blocks or tables.", metavar="PATH")
        add_repeatable(data, "--valid-text", "To validate on; if not given, some text is held out.", metavar="PATH")
        add_repeatable(data, "--text-columns", "Of a table: names, or numbers from 0. [text]", metavar="C")
        add_documents(data)
        if "weights" not in kind.unused:
            add_weights(data)
        add_tfds(data)
        group = add_training(command, imported(kind.presets), f"runs/{name}", kind.unused)
        if kind.classic:
            add_switch(group, "--classic", "The paper's architecture, at the preset's size.")


def run(a: argparse.Namespace) -> None:
    run_training(BACKBONES[a.kind].task, a)
