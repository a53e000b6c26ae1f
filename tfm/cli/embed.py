"""`tfm embed`."""

import argparse
from pathlib import Path

import numpy as np

from tfm.cli.answers import input_chunks
from tfm.cli.arguments import add_config, add_model, given, load_model
from tfm.cli.inputs import add_input_or_table
from tfm.data.readers.unlabelled import Needs
from tfm.inference.vectors import VectorConfig
from tfm.runtime.console import counted, say
from tfm.runtime.outputs import require_output
from tfm.runtime.paths import replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input_or_table(parser)
    parser.add_argument(
        "--out", required=True, type=Path, metavar="F.npy", help="Gets a float32 row for each line or row."
    )
    parser.add_argument(
        "--layers", type=int, nargs="+", default=[-1], metavar="N", help="Put end to end; 0 is the embeddings. [-1]"
    )
    add_config(parser, "the vectors", VectorConfig())


def run(a: argparse.Namespace) -> None:
    require_output("--out", a.out, [".npy"], [a.model, *(a.input or ())])
    encoder = load_model(a, "embed")
    options = {"layers": a.layers} | given(a, VectorConfig)
    chunks = [encoder.embed([], **options), *(encoder.embed(lines, **options) for lines in input_chunks(a, Needs()))]
    vectors = np.concatenate(chunks)
    with replacing(a.out) as partial, partial.open("wb") as file:  # given a name, NumPy may add a suffix
        np.save(file, vectors)
    say(f"wrote {counted(len(vectors), 'vector')} of size {vectors.shape[1]} to {a.out}")
