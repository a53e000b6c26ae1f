"""The names of a head's classes, and scores over them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tfm.errors import UserError


def spelling(label: str) -> str | int:
    """Equal for labels that a typist or a spreadsheet would take for one: `Spam` and `spam`, 1 and 1.0."""
    label = unicodedata.normalize("NFKC", label).rstrip(".。") or label
    whole = re.fullmatch(r"(0|-?[1-9]\d*)([.,]0)?", label)
    return int(whole[1]) if whole else label.casefold()


def respelled(labels: Iterable[tuple[str, Callable[[], str]]]) -> str | None:
    """Of labels, each with where it stands: the first that an earlier one differs from only in `spelling`."""
    seen: dict[str | int, str] = {}
    for label, where in labels:
        if (other := seen.setdefault(spelling(label), label)) != label:
            return f"{where()} has the label {label!r}, and others have {other!r}"
    return None


class Labels:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self.numbers = {name: number for number, name in enumerate(names)}
        self._spelled = {spelling(name): name for name in names}

    def has(self, label: str) -> bool:
        return spelling(label) in self._spelled

    def match(self, label: str, where: str) -> str:
        if not self.has(label):
            known = ", ".join(self.names[:20]) + ", ..." * (len(self.names) > 20)
            raise UserError(f"{where} has the label {label[:60]!r}, which training never saw; the model knows {known}")
        return label if label in self.numbers else self._spelled[spelling(label)]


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
