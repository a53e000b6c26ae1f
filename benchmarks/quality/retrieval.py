"""Trains BERT-Tiny to find a question's paragraph in SQuAD 1.1, with `tfm` and with sentence-transformers.

Every sixth article is scored, and the others are trained on. Both sides take batches of 32 for the same epochs, at the
same rate. A time is a whole process: imports, compiling (with no cache), training and scoring.
"""

import argparse
import gzip
import json
import math
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.quality.finetune import MODEL
from benchmarks.sides import PEER_ENVIRONMENT, cpu_name
from tfm.metrics.retrieval import retrieval_scores

BATCH, EPOCHS = 32, 3
Pairs = list[tuple[str, str]]


def read(data: Path) -> list[Pairs]:
    articles = json.loads(gzip.decompress((data / "squad1/dev-v1.1.json.gz").read_bytes()))["data"]
    parts: list[Pairs] = [[], []]
    for number, article in enumerate(articles):
        parts[number % 6 == 5] += [(x["question"], p["context"]) for p in article["paragraphs"] for x in p["qas"]]
    return parts


def scored(similarities, pairs: Pairs) -> dict:
    """`similarities(questions, paragraphs)` has a row for each question."""
    paragraphs = list(dict.fromkeys(paragraph for _, paragraph in pairs))
    found = similarities([question for question, _ in pairs], paragraphs)
    right = found[np.arange(len(pairs)), [paragraphs.index(paragraph) for _, paragraph in pairs]]
    return retrieval_scores((found >= right[:, None]).sum(axis=1))


def bm25(questions: list[str], paragraphs: list[str], k1: float = 1.5, b: float = 0.75) -> np.ndarray:
    counts = [Counter(re.findall(r"\w+", paragraph.lower())) for paragraph in paragraphs]
    lengths, having = np.array([count.total() for count in counts]), Counter(word for count in counts for word in count)
    found = np.zeros((len(questions), len(paragraphs)))
    for row, question in zip(found, questions, strict=True):
        for word in re.findall(r"\w+", question.lower()):
            rarity = math.log(1 + (len(counts) - having[word] + 0.5) / (having[word] + 0.5))
            times = np.array([count[word] for count in counts])
            row += rarity * times * (k1 + 1) / (times + k1 * (1 - b + b * lengths / lengths.mean()))
    return found


def ours(train: Pairs | None):
    import tfm

    model = tfm.finetune("embed", MODEL, train, epochs=EPOCHS, batch_size=BATCH) if train else tfm.load(MODEL)
    return lambda a, b: model.embed(a, normalize=True) @ model.embed(b, normalize=True).T


def theirs(train: Pairs, precision: str, rate: float, name: str = MODEL, epochs: float = EPOCHS):
    """Its model, its loss and its rule that no text is twice in a batch, in a plain loop in place of its trainer."""
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    torch.manual_seed(0)
    model = SentenceTransformer(name, config_kwargs={"attention_probs_dropout_prob": 0.0})
    loss, rng = MultipleNegativesRankingLoss(model), random.Random(0)
    sizes = [len(train)] * int(epochs) + [round(epochs % 1 * len(train))]
    batches = [batch for size in sizes for batch in without_repeats(rng.sample(train, size))]
    optimizer = torch.optim.AdamW(model.train().parameters(), rate, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for batch in batches:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            value = loss([model.preprocess(list(side)) for side in zip(*batch, strict=False)], None)
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return lambda a, b: model.encode(a, normalize_embeddings=True) @ model.encode(b, normalize_embeddings=True).T


def without_repeats(pairs: Pairs) -> list[Pairs]:
    batches: list[Pairs] = []
    for pair in pairs:
        fitting = (batch for batch in batches if len(batch) < BATCH and all(set(pair).isdisjoint(x) for x in batch))
        if (batch := next(fitting, None)) is None:
            batches.append(batch := [])
        batch.append(pair)
    return batches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32", help="the peer's")
    parser.add_argument("--rate", type=float, default=3e-4, help="the peer's")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sides = {
        "bm25": lambda train: bm25,
        "untrained": lambda train: ours(None),
        "tfm": ours,
        "sentence-transformers": lambda train: theirs(train, arguments.precision, arguments.rate),
    }
    if arguments.serve:
        train, held = read(arguments.data)
        print(json.dumps(scored(sides[arguments.serve](train), held)))
        return
    for side in sides:
        with tempfile.TemporaryDirectory() as scratch:
            own = PEER_ENVIRONMENT if side == "sentence-transformers" else {"JAX_COMPILATION_CACHE_DIR": scratch}
            command, started = (
                [sys.executable, "-m", "benchmarks.quality.retrieval", *sys.argv[1:], "--serve", side],
                time.perf_counter(),
            )
            scores = json.loads(
                subprocess.run(command, stdout=subprocess.PIPE, check=True, env=os.environ | own).stdout
            )
        print(
            json.dumps({"side": side, **scores, "seconds": time.perf_counter() - started, "cpu": cpu_name()}),
            flush=True,
        )


if __name__ == "__main__":
    main()
