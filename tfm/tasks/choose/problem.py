"""Multiple choice: the model reads the context with each choice, and a softmax runs over their scores."""

from collections.abc import Sequence
from statistics import mode
from string import ascii_uppercase
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import softmax

from tfm.data.datasets.windows import Window, WindowBatch
from tfm.data.readers.examples import Columns, Example, spelling
from tfm.data.readers.labelled import read_all
from tfm.data.readers.unlabelled import Needs
from tfm.errors import UserError
from tfm.inference.headed import Logits
from tfm.layers.attention import MASKED
from tfm.runtime.console import counted, say, warn
from tfm.tasks.finetune.problem import Data, Metadata, Prediction, Problem, Reading, compared, texts_of
from tfm.tasks.finetune.texts import as_segments

MOST_CHOICES = 26


class Choosing(Problem):
    """An example's texts are its context and its choices. A target is a choice's place, and whether it is right.

    `first` in the metadata is the label of the first choice: 0, 1 or "A".
    """

    name = "choose"
    head = "text"
    facts = ("first", "layout")
    metrics = ("accuracy",)
    outputs = 1
    reads_once = False

    @classmethod
    def read_training(cls, data: Data, columns: Columns, options: Any) -> tuple[list[Example], Metadata]:
        examples, layout = _read(data, columns, None)
        labels, most = {spelling(e.label) for e in examples}, max(len(e.texts) - 1 for e in examples)
        first: int | str = "A" if all(isinstance(label, str) for label in labels) else int(0 not in labels)
        if first == 1 and not any(spelling(e.label) == len(e.texts) - 1 for e in examples):
            raise UserError(
                f"no label in {examples[0].source} is 0 or {most}, so it is not plain whether choices count from 0 or "
                "from 1; add an example whose first or last choice is right"
            )
        numbered = _numbered(examples, first)
        unasked = layout and not columns.text and len(labels) > 1 and len(examples) > 8 * most
        if unasked and not any(example.label == len(example.texts) - 2 for example in numbered):
            raise UserError(
                f"the last choice is never right in {examples[0].source}, so a column that was taken for a choice may "
                "be something else; give the context and the choices with --text-columns"
            )
        say(f"a context, then up to {most} choices, of which the first has the label {first}")
        return numbered, {"first": first, "layout": layout}

    def read(self, data: Data, columns: Columns) -> list[Example]:
        examples, first = _read(data, columns, self.metadata["layout"])[0], self.metadata["first"]
        numbered = _numbered(examples, first)
        if len(numbered) > 20 and not any(example.label == 0 for example in numbered):
            warn(f"no label in {examples[0].source} is {first}, which is the first choice's in training")
        return numbered

    def group(self, example: Example) -> str:
        return example.texts[0] or " ".join(example.texts)

    @property
    def needs(self) -> Needs:
        return Needs.of_layout(range(3, MOST_CHOICES + 2), self.metadata["layout"])

    def parse(self, given: Any, place: str) -> Example:
        example, texts = Example.at(place), texts_of(given, place)
        if isinstance(given, str):
            texts = given.split("\t")
        return _checked(example._replace(texts=tuple(texts))) if "".join(texts).strip() else example

    def encode(self, examples: list[Example]) -> list[Reading]:
        pairs = [[(example.texts[0], choice) for choice in example.texts[1:]] for example in examples]
        readings = []
        for example, (segments, faults) in zip(examples, as_segments(self, pairs), strict=True):
            targets = [] if example.label is None else [[n, int(n == example.label)] for n in range(len(segments))]
            readings.append(Reading([Window.of_summaries(segments, targets)] if segments else [], faults=faults))
        return readings

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        scores, examples = logits[..., 0], jnp.cumsum(batch.targets[..., 0] == 0, axis=1)
        rivals = examples[..., None] == examples[:, None]
        totals = jax.nn.logsumexp(jnp.where(rivals, scores[:, None], MASKED), axis=-1)
        return jnp.sum((totals - scores) * batch.targets[..., 1])

    def weight(self, batch: WindowBatch) -> Float[Array, ""]:
        return jnp.sum(batch.targets[..., 1])

    def first_bias(self, windows: Sequence[Window]) -> np.ndarray:
        return np.zeros(self.outputs, np.float32)

    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        if not logits:
            return {"label": None, "score": None, "choice": None, "scores": []}
        scores = softmax(logits[0][:, 0])
        best = int(scores.argmax())
        found = {"label": self._label(best), "score": float(scores[best])}
        return found | {"choice": example.texts[1 + best], "scores": scores.tolist()}

    def review(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        expected = self._label(example.label)
        return compared(expected, prediction["label"], prediction["score"]) | {"scores": prediction["scores"]}

    def score(self, examples: list[Example], predictions: list[Prediction]) -> dict[str, Any]:
        right = sum(p["label"] == self._label(e.label) for e, p in zip(examples, predictions, strict=True))
        return {"accuracy": 100 * right / len(examples)}

    def commonest_guesses(self, examples: Sequence[Example]) -> list[Prediction]:
        return [{"label": self._label(mode(example.label for example in examples))}] * len(examples)

    def _label(self, place: int) -> int | str:
        first = self.metadata["first"]
        return chr(ord(first) + place) if isinstance(first, str) else first + place


def _read(data: Data, columns: Columns, earlier: Any) -> tuple[list[Example], Any]:
    form = "a context, its choices and the number of the right one"
    examples, layout = read_all(
        data, columns, earlier, lambda *row: (row[:-1], str(row[-1])), form, numeric=False, most_texts=MOST_CHOICES + 1
    )
    names = [name.strip().upper() for name in (layout and layout["names"]) or ()][:-1]
    if {"A", "B"} <= set(names) and not columns.text and names[1:] != list(ascii_uppercase[: len(names) - 1]):
        raise UserError(
            f"the texts of {examples[0].source} are not one context and then A, B, ...; pick them with --text-columns"
        )
    return list(map(_checked, examples)), layout


def _checked(example: Example) -> Example:
    """Some examples may have fewer choices than the table has columns."""
    context, *choices = example.texts
    while choices and not choices[-1].strip():
        choices.pop()
    if not 2 <= len(choices) <= MOST_CHOICES or not all(map(str.strip, choices)):
        raise UserError(
            f"{example.where()} has {counted(len(choices), 'choice')} after its context, and needs 2 to {MOST_CHOICES} "
            "choices, with none empty before the last; "
            "--text-columns picks them from a table, and tabs part them in a line"
        )
    return example._replace(texts=(context, *choices))


def _numbered(examples: list[Example], first: int | str) -> list[Example]:
    numbered = []
    for example in examples:
        names = [chr(ord("a") + n) if isinstance(first, str) else first + n for n in range(len(example.texts) - 1)]
        if (label := spelling(example.label)) not in names:
            raise UserError(
                f"{example.where()} has the label {example.label[:60]!r}, and its choices are {first} to "
                f"{str(names[-1]).upper()}; a label is the right choice's number or letter"
            )
        numbered.append(example._replace(label=names.index(label)))
    return numbered
