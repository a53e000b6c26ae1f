"""The held-out perplexity of GPT and ELMo runs, beside a Kneser-Ney bigram model over the same tokens.

The bigram model counts all of the training text, which is more than a short run has seen.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

import tfm
from benchmarks.texts import wiki_files
from tfm.data.datasets.batches import evaluation_batches
from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.passages import survey
from tfm.data.readers.documents import Documents
from tfm.runtime.paths import as_path
from tfm.tasks.language_model.loss import labels_of


def bigrams(model, files, cache) -> list[np.ndarray]:
    """For each of the model's directions: every token, above the one that it has to predict."""
    corpus = Corpus(survey(Documents(files), cache), model.tokenizer, cache)
    rows = model.rows_of(corpus, model.tokenizer, 4096)
    parts = []
    for batch in evaluation_batches(rows, 64, 1):
        ids = batch.tokens.ids.reshape(*batch.following.shape, -1)[..., 0]
        parts.append(
            [np.stack([ids, labels])[:, labels >= 0] for labels in map(np.asarray, labels_of(model.module, batch))]
        )
    return [np.hstack(direction) for direction in zip(*parts, strict=True)]


def kneser_ney_loss(training: np.ndarray, valid: np.ndarray, size: int) -> float:
    """Interpolated, with the three discounts of Chen and Goodman 1998."""
    counts = sparse.csr_array((np.ones(training.shape[1]), tuple(training)), (size, size))
    n = [np.sum(counts.data == times) for times in range(5)]
    discounts = np.array([0, *(k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3))])
    taken = counts.copy()
    taken.data = discounts[np.minimum(counts.data, 3).astype(int)]
    continuations = (counts > 0).sum(axis=0) + 0.5
    (before, after), totals = valid, counts.sum(axis=1)
    fallback = (continuations / continuations.sum())[after]
    kept = (counts - taken)[before, after] + taken.sum(axis=1)[before] * fallback
    return -np.log(np.where(totals[before] > 0, kept / np.maximum(totals[before], 1), fallback)).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", help="the runs' own, to spare tokenising again")
    arguments = parser.parse_args()
    training, valid = wiki_files(arguments.data)
    for run in arguments.runs:
        model = tfm.load(run)
        with tempfile.TemporaryDirectory() as scratch:
            cache = as_path(arguments.cache or scratch)
            pairs = zip(bigrams(model, training, cache), bigrams(model, valid, cache), strict=True)
            losses = [kneser_ney_loss(*pair, len(model.tokenizer)) for pair in pairs]
        print(json.dumps({"run": run, **model.evaluate(valid), "bigram_perplexity": np.exp(np.mean(losses))}))


if __name__ == "__main__":
    main()
