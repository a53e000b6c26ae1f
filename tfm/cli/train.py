"""`tfm train`."""

import argparse

from tfm.cli.arguments import add_columns, add_config, given
from tfm.console import say
from tfm.tasks.translate.presets import PRESETS
from tfm.tasks.translate.runs import open_corpora, prepare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data = parser.add_argument_group("data (UTF-8, plain or .gz; with none, the demo corpus)")
    data.add_argument("--source", metavar="FILE", help="A sentence a line.")
    data.add_argument("--target", metavar="FILE", help="Their translations, line for line.")
    data.add_argument("--pairs", metavar="FILE", help="A TSV or CSV file, in place of --source and --target.")
    add_columns(data)
    for name in ("source", "target", "pairs"):
        data.add_argument(f"--valid-{name}", metavar="FILE", help=f"As --{name}, to validate on.")

    folder = parser.add_argument_group("run")
    folder.add_argument("--out", metavar="DIR", default="runs/translator", help="The run folder. [%(default)s]")
    folder.add_argument("--preset", choices=PRESETS, help="Fills in the flags below; tiny's values are shown. [tiny]")
    folder.add_argument("--init", metavar="MODEL", help="Start from this translator's weights and vocabulary.")
    folder.add_argument("--tokenizer", metavar="PATH", help="A SentencePiece model, or a run folder with one.")
    folder.add_argument("--cache", metavar="DIR", help="For tokenised data, which runs can share. [OUT/cache]")
    folder.add_argument("--prepare-only", action="store_true", help="Fill the cache, and stop.")
    for title, defaults in zip(("model", "training", "translation"), PRESETS["tiny"], strict=True):
        add_config(parser, title, defaults)


def run(a: argparse.Namespace) -> None:
    options = given(a, *map(type, PRESETS["tiny"]))
    corpora = open_corpora(a.source, a.target, a.pairs, a.columns, a.valid_source, a.valid_target, a.valid_pairs)
    job = prepare(*corpora, a.out, a.preset, a.init, a.tokenizer, a.cache, {}, options)
    if a.prepare_only:
        say(f"the data is ready in {a.cache or job.run.cache}")
    else:
        job.fit(a.started)
