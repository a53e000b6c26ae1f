"""Accuracy, precision, recall and F1 of classes, of sets of labels and of entities; and the calibration error."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

BINS = 10
LARGEST_MATRIX = 100  # classes


def class_scores(true: Sequence[str], predicted: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
    """F1 is the mean over the classes that are true or predicted anywhere."""
    labels = list(dict.fromkeys([*names, *true, *predicted]))
    pairs, support, guessed = Counter(zip(true, predicted, strict=True)), Counter(true), Counter(predicted)
    classes = {x: rates(pairs[x, x], guessed[x], support[x]) for x in labels if guessed[x] or support[x]}
    return {
        "accuracy": 100 * sum(pairs[label, label] for label in labels) / len(true),
        "f1": sum(scores["f1"] for scores in classes.values()) / len(classes),
        "classes": classes,
        "confusion": _confusion(labels, pairs),
    }


def label_set_scores(
    true: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]], names: Sequence[str]
) -> dict[str, Any]:
    """For examples with any number of labels. F1 is micro, and `accuracy` counts those whose whole set is right."""
    pairs = [(set(a), set(b)) for a, b in zip(true, predicted, strict=True)]
    right = Counter(label for a, b in pairs for label in a & b)
    support, guessed = Counter(chain.from_iterable(true)), Counter(chain.from_iterable(predicted))
    classes = {x: rates(right[x], guessed[x], support[x]) for x in names if guessed[x] or support[x]}
    micro = rates(right.total(), guessed.total(), support.total())
    return {name: micro[name] for name in ("f1", "precision", "recall")} | {
        "macro_f1": sum(scores["f1"] for scores in classes.values()) / max(1, len(classes)),
        "accuracy": 100 * sum(a == b for a, b in pairs) / len(pairs),
        "classes": classes,
    }


def calibration_error(probabilities: Sequence[float], outcomes: Sequence[bool]) -> float:
    """How far the share of true `outcomes` is from their mean probability in ten equal bins, on average, of 100."""
    bins = np.minimum(np.multiply(probabilities, BINS).astype(int), BINS - 1)
    gaps = np.bincount(bins, np.subtract(probabilities, outcomes))
    return float(100 * np.abs(gaps).sum() / len(bins))


def _confusion(labels: list[str], pairs: Counter[tuple[str, str]]) -> dict[str, Any]:
    """A matrix with a row for each true class; or for many classes, the commonest mistakes."""
    if len(labels) <= LARGEST_MATRIX:
        return {"labels": labels, "counts": [[pairs[a, b] for b in labels] for a in labels]}
    mistakes = [{"true": a, "predicted": b, "count": count} for (a, b), count in pairs.most_common() if a != b]
    return {"commonest": mistakes[:LARGEST_MATRIX]}


def rates(right: int, guessed: int, support: int) -> dict[str, float]:
    return {
        "precision": 100 * right / max(1, guessed),
        "recall": 100 * right / max(1, support),
        "f1": 200 * right / max(1, guessed + support),
        "support": support,
    }


def entity_scores(true: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> dict[str, Any]:
    """CoNLL's scores of whole entities, from each sentence's tags in IOB2."""
    from seqscore.scoring import score_label_sequences  # only tagging needs it

    found, _ = score_label_sequences(predicted, true, "BIO", repair=None)
    by_kind = {kind: _rates(part) for kind, part in sorted(found.type_scores.items())}
    overall = {name: rate for name, rate in _rates(found).items() if name != "support"}
    return overall | {"classes": by_kind}


def _rates(score: Any) -> dict[str, float]:
    return rates(score.true_pos, score.total_pos, score.total_ref)
