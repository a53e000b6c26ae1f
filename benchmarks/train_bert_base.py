"""BERT-base on one GPU in bfloat16, against transformers under `torch.compile`, in real tokens a second.

The text is made of random words, since speed does not depend on what it says, so no data is needed.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.train_bert import sorted_batches, torch_model
from benchmarks.turns import our_turn, torch_turn
from tfm.data.wordpiece import SPECIAL, WordPiece
from tfm.tasks.jobs import Request
from tfm.tasks.masked_lm.runs import prepare

STEPS, PIECES = 20, 30_522


def peers() -> list[str]:
    if subprocess.run([sys.executable, "-c", "import jax, sys; sys.exit(jax.default_backend() != 'gpu')"]).returncode:
        sys.exit("this benchmark needs JAX with a GPU")
    return ["torch bfloat16 compiled"]


def make(side: str, data: Path, scratch: Path):
    chance, words = np.random.default_rng(0), np.array([f"w{n}" for n in range(PIECES - len(SPECIAL) - 1)])
    WordPiece([*SPECIAL, ".", *words.tolist()], lowercase=True).save(scratch)
    sentences = [(n // 100, " ".join(chance.choice(words, chance.integers(8, 40))) + ".") for n in range(40_000)]
    options = {"batch_tokens": 64 * 512, "dtype": "bfloat16"}
    job = prepare(sentences, None, Request(scratch / "bert", "base", tokenizer=scratch, options=options))
    if side == "tfm":
        print(*job.setup.notes, file=sys.stderr)
        return our_turn(job, lambda batch: (batch.tokens.segment_ids > 0).sum(), STEPS)
    return torch_turn(side, torch_model(job), sorted_batches(job), STEPS)
