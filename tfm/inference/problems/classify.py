"""Classification of a text or a pair."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Array, Float
from scipy.special import softmax

from tfm.data.datasets.windows import WindowBatch
from tfm.data.readers.examples import Columns, Example, spelling
from tfm.errors import UserError
from tfm.inference.problems.labels import Labels, respelled
from tfm.inference.problems.problem import Data, Logits, Metadata, Prediction, Reading
from tfm.inference.problems.texts import TextProblem
from tfm.metrics.classes import class_scores
from tfm.runtime.console import counted, listed, say, warn

NO_LABEL = (-1, -100, "-", "?", "nan", "n/a", "null")


class Classification(TextProblem):
    name = "classify"
    metrics = ("accuracy", "f1")

    @staticmethod
    def as_label(given: Any) -> str:
        if given is None or given != given or isinstance(given, list | tuple) or not str(given).strip():  # NaN too
            raise ValueError
        return str(given).strip()

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.labels = Labels(self.metadata["labels"])

    @classmethod
    def read_training(cls, data: Data, columns: Columns) -> tuple[list[Example], Metadata]:
        examples, metadata = cls.read_table(data, columns, {})
        members: dict[str, list[Example]] = {}
        for example in examples:
            members.setdefault(example.label, []).append(example)
        if len(members) == 1:
            raise UserError(
                f"{examples[0].where()} and every row after it have the label {examples[0].label!r}; "
                "a classifier needs two classes or more, so check --label-column"
            )
        if len(members) > max(50, len(examples) // 2):
            raise UserError(
                f"{examples[0].source} has {len(members):,} classes in {len(examples):,} rows; "
                "check --label-column, or use finetune regress for numbers"
            )
        if fault := respelled((label, first.where) for label, (first, *_) in members.items()):
            raise UserError(f"{fault}; spell them alike")
        if alone := [some[0] for some in members.values() if len(some) == 1]:
            first, count = alone[0], counted(len(alone), "such label")
            remedy = "; give --header if it is a header" if first is examples[0] else ""
            warn(f"{first.where()} is the only example of {first.label!r} ({count}){remedy}")
        if mark := _unlabelled(members):
            warn(
                f"{members[mark][0].where()} has the label {mark!r} ({counted(len(members[mark]), 'row')} in all), "
                f"which is read as a class; if it marks rows that have no label, give --ignore-label={mark}"
            )
        labels = sorted(members, key=lambda label: (isinstance(spelling(label), str), spelling(label)))
        say("classes: " + listed([f"{label} ({len(members[label]):,})" for label in labels], 12))
        return examples, metadata | {"labels": labels}

    def read(self, data: Data, columns: Columns) -> list[Example]:
        examples, _ = self.read_table(data, columns, self.metadata)
        found, names = {example.label for example in examples}, self.labels.names
        numbered = {str(number): name for number, name in enumerate(names)}
        # A published head has the order of its data set's classes, and names that the data set may not use.
        if "texts" not in self.metadata and found <= set(numbered) and not any(map(self.labels.has, found)):
            say(
                "the labels are read as numbers of classes: "
                + ", ".join(f"{n} is {numbered[n]}" for n in sorted(found))
            )
            return [example._replace(label=numbered[example.label]) for example in examples]
        return [example._replace(label=self.labels.match(example.label, example.where())) for example in examples]

    def target(self, label: str) -> int:
        return self.labels.numbers[label]

    def classes(self, example: Example) -> Iterable[str]:
        return [example.label]

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        return super().loss(self.combined(logits), batch)

    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        if not logits:
            return {"label": None, "score": None}
        probabilities = softmax(logits[0].mean(axis=0))
        return {"label": self.labels.names[probabilities.argmax()], "score": float(probabilities.max())}

    def score(self, examples: list[Example], predictions: list[Prediction]) -> dict[str, Any]:
        return class_scores([e.label for e in examples], [p["label"] for p in predictions], self.labels.names)


def _unlabelled(members: dict[str, list[Example]]) -> str | None:
    """A label that data sets give to rows with none. Beside 1 alone, or as common as 0 and 1, -1 is a sentiment."""
    for label, some in members.items():
        others = {spelling(other): len(rows) for other, rows in members.items() if other != label}
        scale = set(others) <= {0, 1} and 2 * len(some) >= min(others.values())
        negative = any(isinstance(other, int) and other < 0 for other in others)
        if len(others) > 1 and spelling(label) in NO_LABEL and not (spelling(label) == -1 and (scale or negative)):
            return label
    return None
