"""Accuracy, precision, recall and F1."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def class_scores(true: Sequence[str], predicted: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
    """F1 is the mean over the classes that are true or predicted anywhere. A row of the matrix is a true class."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys([*names, *true, *predicted]))}
    counts = np.zeros((len(numbers), len(numbers)), int)
    np.add.at(counts, ([numbers[name] for name in true], [numbers[name] for name in predicted]), 1)
    totals = zip(
        numbers, counts.diagonal().tolist(), counts.sum(axis=0).tolist(), counts.sum(axis=1).tolist(), strict=True
    )
    classes = {name: rates(right, guessed, support) for name, right, guessed, support in totals if guessed or support}
    return {
        "accuracy": 100 * int(counts.trace()) / len(true),
        "f1": sum(scores["f1"] for scores in classes.values()) / len(classes),
        "classes": classes,
        "confusion": {"labels": list(numbers), "counts": counts.tolist()},
    }


def rates(right: int, guessed: int, support: int) -> dict[str, float]:
    return {
        "precision": 100 * right / max(1, guessed),
        "recall": 100 * right / max(1, support),
        "f1": 200 * right / max(1, guessed + support),
        "support": support,
    }
