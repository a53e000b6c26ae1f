"""`tfm embed`."""

import argparse
from pathlib import Path

import numpy as np

from tfm.cli.arguments import add_batch_size, add_model, load_model
from tfm.cli.lines import add_input, input_chunks
from tfm.errors import UserError
from tfm.runtime.console import counted, say
from tfm.runtime.paths import replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input(parser)
    add_batch_size(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="F.npy", help="Gets a float32 row for each line.")
    parser.add_argument(
        "--layers", type=int, nargs="+", default=[-1], metavar="N", help="Put end to end; 0 is the embeddings. [-1]"
    )
    parser.add_argument("--pooling", choices=("cls", "mean"), help="A model of sentence embeddings' own, or else mean.")
    parser.add_argument("--normalize", action="store_true", help="Scale each vector to length 1.")


def run(a: argparse.Namespace) -> None:
    if a.out.suffix != ".npy" or not a.out.parent.is_dir():
        raise UserError(f"--out must be a .npy file in a folder that exists, not {a.out}")
    encoder = load_model(a, "embed")
    options = {"layers": a.layers, "pooling": a.pooling, "batch_size": a.batch_size, "normalize": a.normalize}
    chunks = [encoder.embed([], **options), *(encoder.embed(lines, **options) for lines in input_chunks(a))]
    vectors = np.concatenate(chunks)
    with replacing(a.out) as partial:
        np.save(partial, vectors)
    say(f"wrote {counted(len(vectors), 'vector')} of size {vectors.shape[1]} to {a.out}")
