"""Classifying with default flags, from a few examples of each class to all of them, beside simpler ways and SetFit.

Seed 0 takes the first examples of each class, and any other a random sample. `probe` is logistic regression on the
same model's frozen mean vectors. With --timed, each result is from a process of its own, with nothing compiled yet.
"""

import argparse
import itertools
import json
import random
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.sides import PEER_ENVIRONMENT, cpu_name, measured
from tfm.data.readers.examples import Columns
from tfm.data.readers.labelled import read_labelled
from tfm.runtime.console import muted

MODELS = {"bert-tiny": "google/bert_uncased_L-2_H-128_A-2", "minilm": "sentence-transformers/all-MiniLM-L6-v2"}
# The files to train on and to score. With one file, its last lines are scored.
SETS = {
    "sms_spam": ("sms_spam/SMSSpamCollection",),
    "sst2": ("sst2/train.tsv.gz", "sst2/dev.tsv"),
    "banking77": ("banking77/train.csv", "banking77/test.csv"),
    "chnsenticorp": ("chnsenticorp/train.tsv.gz", "chnsenticorp/dev.tsv.gz"),
}
LAST_LINES = 1000
Rows = list[tuple[str, str]]


@cache
def read(data: Path, name: str) -> tuple[Rows, Rows]:
    with muted(True):
        parts = [[(*e.texts, e.label) for e in read_labelled(data / file, Columns(), False)[0]] for file in SETS[name]]
    return (parts[0], parts[1]) if len(parts) == 2 else (parts[0][:-LAST_LINES], parts[0][-LAST_LINES:])


def sample(rows: Rows, per_class: str, seed: int) -> Rows:
    if per_class == "all":
        return rows
    classes = defaultdict(list)
    for row in random.Random(seed).sample(rows, len(rows)) if seed else rows:
        classes[row[1]].append(row)
    return [row for some in classes.values() for row in some[: int(per_class)]]


def accuracy(predicted, scored: Rows) -> dict:
    return {"accuracy": 100 * np.mean([label == row[1] for label, row in zip(predicted, scored, strict=True)])}


def ours(model: str, train: Rows, scored: Rows, seed: int) -> dict:
    import tfm

    with tempfile.TemporaryDirectory() as out:
        scores = tfm.finetune("classify", model, train, out=out, seed=seed).evaluate(scored)
    return {name: scores[name] for name in ("accuracy", "calibration_error")}


def probe(model: str, train: Rows, scored: Rows, seed: int) -> dict:
    """The vectors are centred, and scaled to a mean length of 1."""
    from sklearn.linear_model import LogisticRegression

    import tfm

    encoder = tfm.load(model)
    x, x_scored = (encoder.embed([text for text, _ in rows], pooling="mean", long="cut") for rows in (train, scored))
    centre = x.mean(axis=0)
    length = np.linalg.norm(x - centre, axis=1).mean()
    fitted = LogisticRegression(C=100, max_iter=1000).fit((x - centre) / length, [label for _, label in train])
    return accuracy(fitted.predict((x_scored - centre) / length), scored)


def zero_shot(model: str, train: Rows, scored: Rows, seed: int) -> dict:
    """From the labels' names alone."""
    import tfm

    found = tfm.load(model).predict([text for text, _ in scored], labels=sorted({label for _, label in train}))
    return accuracy([one["label"] for one in found], scored)


def tf_idf(model: str, train: Rows, scored: Rows, seed: int) -> dict:
    """Of words, pairs of words and runs of characters, under a linear SVM."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    fitted = make_pipeline(make_union(words, characters), LinearSVC()).fit(*zip(*train, strict=True))
    return accuracy(fitted.predict([text for text, _ in scored]), scored)


def setfit(model: str, train: Rows, scored: Rows, seed: int) -> dict:
    import contextlib
    import sys

    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    texts, labels = map(list, zip(*train, strict=True))
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(sys.stderr):
        options = TrainingArguments(
            out, num_iterations=20, num_epochs=1, seed=seed, save_strategy="no", report_to="none"
        )
        trainer = Trainer(
            SetFitModel.from_pretrained(model), options, Dataset.from_dict({"text": texts, "label": labels})
        )
        trainer.train()
        return accuracy(trainer.model.predict([text for text, _ in scored]), scored)


SIDES = {"tfm": ours, "probe": probe, "tf-idf": tf_idf, "setfit": setfit, "zero-shot": zero_shot}


def timed(arguments: argparse.Namespace, name: str, per_class: str, seed: int, side: str) -> dict:
    flags = ["--data", arguments.data, "--model", arguments.model, "--per-class", per_class, "--seeds", seed]
    with tempfile.TemporaryDirectory() as compiled:
        variables = {"JAX_COMPILATION_CACHE_DIR": compiled} if side == "tfm" else PEER_ENVIRONMENT
        process = measured("-m", "benchmarks.quality.classifying", name, *flags, "--sides", side, **variables)
    return json.loads(process.output) | {"seconds": process.seconds, "cpu": cpu_name()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--model", default="bert-tiny", help=f"{', '.join(MODELS)}, or a run of ours")
    parser.add_argument("--per-class", nargs="+", default=["8", "64", "all"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=["tfm", "probe", "tf-idf"])
    parser.add_argument("--timed", action="store_true")
    arguments = parser.parse_args()
    for name, per_class, seed, side in itertools.product(
        arguments.sets, arguments.per_class, arguments.seeds, arguments.sides
    ):
        if per_class == "all" and side in ("probe", "tf-idf", "zero-shot") and seed != arguments.seeds[0]:
            continue  # nothing in them is random
        if arguments.timed:
            found = timed(arguments, name, per_class, seed, side)
        else:
            rows, scored = read(arguments.data, name)
            found = SIDES[side](
                MODELS.get(arguments.model, arguments.model), sample(rows, per_class, seed), scored, seed
            )
        case = {"set": name, "model": arguments.model, "per_class": per_class, "seed": seed, "side": side}
        print(json.dumps(case | found), flush=True)


if __name__ == "__main__":
    main()
