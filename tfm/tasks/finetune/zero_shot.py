"""Classifying with no training, from the names of the labels alone.

A model of natural language inference (NLI) says how well a text entails a sentence about each label (Yin et al. 2019).
A sentence embedder says how near the two are.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float

from tfm.data.chunks import chunked
from tfm.data.readers.examples import Example
from tfm.data.readers.unlabelled import Needs
from tfm.errors import UserError
from tfm.inference.lines import END_UNREAD, Lines, as_texts
from tfm.inference.network import Network
from tfm.inference.tokenising import warn_of_unknown
from tfm.inference.vectors import VectorConfig
from tfm.tasks.finetune.problem import Prediction, Problem, likeliest, windows_of

HYPOTHESIS = "This example is {}."
SCALE = 20  # of cosines in the softmax, as embedders are trained
PAIRS_AT_ONCE = 4096


class ZeroShot:
    """It answers as a classifier's `Problem` does, by a model that was trained for this `problem`."""

    name = "classify"
    needs = Needs()

    def __init__(self, problem: Problem, labels: Iterable[str], template: str | None) -> None:
        self._problem, self._labels = problem, _checked(labels)
        names = problem.metadata.get("labels", ()) if problem.name == "classify" else ()
        self._entailment = next((n for n, name in enumerate(names) if name.lower().startswith("entail")), None)
        if self._entailment is None and problem.name != "embed":
            raise UserError("--labels needs a sentence embedder, or a model of NLI, which has the label entailment")
        if template is None:
            template = "{}" if self._entailment is None else HYPOTHESIS
        if not isinstance(template, str) or "{}" not in template:
            raise UserError(f"--template must have {{}} where the label goes, as in {HYPOTHESIS!r}")
        spoken = [label.replace("_", " ") if self._entailment is None else label for label in self._labels]
        self._sentences = [template.replace("{}", label) for label in spoken]

    def predictions(self, network: Network, lines: Lines[Any], batch_size: int) -> list[Prediction]:
        lines = as_texts(lines)
        logits = (self._cosines if self._entailment is None else self._entailments)(network, lines, batch_size)
        return [likeliest(self._labels, row if line.strip() else None) for line, row in zip(lines, logits, strict=True)]

    @staticmethod
    def answer(prediction: Prediction) -> tuple[Any, float | None]:
        return prediction["label"], prediction["score"]

    def _cosines(self, network: Network, lines: Lines[str], batch_size: int) -> Float[np.ndarray, "lines labels"]:
        pooler, config = self._problem.pooler(network), VectorConfig(normalize=True, batch_size=batch_size)
        of_labels = pooler(Lines(self._sentences, [f"the label {label!r}" for label in self._labels]), (-1,), config)
        return SCALE * pooler(lines, (-1,), config) @ of_labels.T

    def _entailments(self, network: Network, lines: Lines[str], batch_size: int) -> Float[np.ndarray, "lines labels"]:
        problem, count = self._problem, len(self._labels)
        pairs = (Example.at("")._replace(texts=(line, sentence)) for line in lines for sentence in self._sentences)
        warn_of_unknown(problem.tokenizer, lines)
        logits, are_cut = [], []
        for some in chunked(pairs, PAIRS_AT_ONCE):
            readings = problem.encode(some)
            found = network.logits(problem.head_shape, windows_of(readings), batch_size)
            logits += [orders.mean(axis=0)[self._entailment] for orders in found]
            are_cut += [bool(reading.faults) for reading in readings]
        lines.warn(map(any, chunked(are_cut, count)), f"is too long for this model, so its {END_UNREAD}")
        return np.reshape(logits, (-1, count))


def _checked(given: Iterable[str]) -> list[str]:
    labels = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if len(labels) < 2 or not all(isinstance(label, str) and label.strip() for label in labels):
        raise UserError("--labels takes two or more names, each on its own, as in --labels sport politics")
    if twice := [label for label, count in Counter(labels).items() if count > 1]:
        raise UserError(f"--labels has {twice[0]!r} twice")
    return labels
