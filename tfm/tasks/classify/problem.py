"""Classification of a text or a pair."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import mode, multimode
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from tfm.config import option
from tfm.data.datasets.windows import Window, WindowBatch
from tfm.data.readers.columns import as_number
from tfm.data.readers.examples import Columns, Example, spelling
from tfm.data.readers.label_cells import SEPARATOR, count_marks, is_list, likely_separator, marked, with_label_lists
from tfm.data.readers.label_columns import LABEL_NAME
from tfm.data.readers.labelled import require_label
from tfm.data.readers.records import as_cell
from tfm.data.tokenizers.protocol import BackboneTokenizer
from tfm.errors import UserError
from tfm.metrics.classes import calibration_error, class_scores, label_set_scores
from tfm.runtime.console import counted, listed, say, warn
from tfm.tasks.finetune.labels import Labels, respelled
from tfm.tasks.finetune.linear import SIGMOID, SOFTMAX, Targets
from tfm.tasks.finetune.problem import Data, Metadata, Prediction, Problem, Reading, compared, likeliest
from tfm.tasks.finetune.texts import TextConfig, TextProblem

if TYPE_CHECKING:
    from jaxtyping import Array

    from tfm.inference.headed import Logits

NO_LABEL = (-1, -100, "-", "?", "nan", "n/a", "null")
MOST_RARE_CLASSES, MOST_DOUBTFUL_CLASSES = 2000, 50  # with under two examples each


@dataclass(frozen=True, kw_only=True)
class ClassifyingConfig(TextConfig):
    class_weights: Literal["balanced"] | None = option(None, "Let each class count as much in the loss, however rare.")
    multi_label: bool | None = option(None, "An example has any number of labels; if not set, when they are lists.")
    label_separator: str | None = option(None, "What stands between the labels in a cell; a comma if not set.")
    threshold: float = option(0.5, "With several labels, the least probability of one that is given.", above=0, below=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_separator is not None and not (isinstance(self.label_separator, str) and self.label_separator):
            raise UserError(f"--label-separator must be one or more characters, not {self.label_separator!r}")
        if self.label_separator and self.multi_label is False:
            raise UserError("--label-separator cannot go with --no-multi-label")


class Classification(TextProblem):
    """`counts` in the metadata are the training examples of each label, and `examples` all of them."""

    name = "classify"
    Options = ClassifyingConfig
    facts = ("texts", "layout", "pooling", "labels", "multi_label", "marks", "counts", "examples")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.labels = Labels(self.metadata["labels"])

    @classmethod
    def of(cls, metadata: Metadata, options: Any, tokenizer: BackboneTokenizer, limit: int) -> Problem:
        return (MultiLabel if metadata.get("multi_label") else Classification)(metadata, options, tokenizer, limit)

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("f1", "accuracy") if self.options.class_weights else ("accuracy", "f1")

    @property
    def known_labels(self) -> Sequence[str]:
        numbers = [] if "texts" in self.metadata else map(str, range(self.outputs))  # see `_naming`
        return [*self.labels.names, *numbers]

    @staticmethod
    def as_label(given: Any) -> str:
        """A missing label is empty, and several are a list in JSON."""
        given = sorted(given) if isinstance(given, set | frozenset) else given
        cell = as_cell(given)
        return cell if not cell or isinstance(given, list | tuple | np.ndarray) else str(given).strip()

    @classmethod
    def read_training(cls, data: Data, columns: Columns, options: Any) -> tuple[list[Example], Metadata]:
        several = options.multi_label
        examples, metadata = cls.read_table(data, columns, {"multi_label": several})
        if several is None:
            several = bool(options.label_separator) or any(is_list(example.label) for example in examples)
        variant = MultiLabel if several else Classification
        examples, more = variant.parse_labels(examples, options)
        members: dict[str, list[Example]] = {}
        for example in examples:
            for label in variant.classes(example):
                members.setdefault(label, []).append(example)
        _check_labels(examples, members, several, is_sure=_is_sure(columns, metadata["layout"]))
        labels = sorted(members, key=lambda label: (isinstance(spelling(label), str), spelling(label)))
        counts = [len(members[label]) for label in labels]
        shown = listed([f"{label} ({count:,})" for label, count in zip(labels, counts, strict=True)], 12)
        say(f"labels, of which an example has any number: {shown}" if several else f"classes: {shown}")
        metadata |= more | {"labels": labels}
        return examples, metadata | ({"counts": counts, "examples": len(examples)} if options.class_weights else {})

    @staticmethod
    def parse_labels(examples: list[Example], options: Any) -> tuple[list[Example], Metadata]:
        """Of a training file, from the text of their cells."""
        if options.threshold != ClassifyingConfig.threshold:
            raise UserError("--threshold is for examples with several labels; give --multi-label too")
        for example in examples:
            require_label(example, ", or give --multi-label")
        return examples, {}

    def read(self, data: Data, columns: Columns) -> list[Example]:
        examples, _ = self.read_table(data, columns, self.metadata)
        for example in examples:
            require_label(example)
        name = self._naming({example.label for example in examples})
        return [example._replace(label=name(example.label, example.where())) for example in examples]

    def _naming(self, found: set[str]) -> Callable[[str, str], str]:
        """A published head has the order of its data set's classes, and names that the data set may not use."""
        numbered = {str(number): name for number, name in enumerate(self.labels.names)}
        if "texts" in self.metadata or not found or not found <= set(numbered) or any(map(self.labels.has, found)):
            return self.labels.match
        say("the labels are read as numbers of classes: " + ", ".join(f"{n} is {numbered[n]}" for n in sorted(found)))
        return lambda label, _: numbered[label]

    def target(self, label: Any) -> Any:
        return self.labels.numbers[label]

    @staticmethod
    def classes(example: Example) -> Iterable[str]:
        return [example.label]

    def targets(self, examples: Sequence[Example]) -> Targets:
        numbers = np.array([self.target(example.label) for example in examples])
        values = (numbers[:, None] == np.arange(self.outputs)).astype(np.float32)
        return Targets(SOFTMAX, values, self._weights()[numbers, None])

    def _weights(self) -> np.ndarray:
        """Of each class. Balanced ones are 1 on average."""
        if not self.options.class_weights:
            return np.ones(self.outputs, np.float32)
        return self.metadata["examples"] / self.outputs / np.array(self.metadata["counts"], np.float32)

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        import jax.numpy as jnp  # which an export does without
        import optax

        losses = optax.softmax_cross_entropy_with_integer_labels(self.combined(logits), jnp.asarray(batch.targets))
        return jnp.sum(losses * jnp.asarray(self._weights())[batch.targets] * batch.valid)

    def first_bias(self, windows: Sequence[Window]) -> np.ndarray:
        return np.zeros(self.outputs, np.float32) if self.options.class_weights else super().first_bias(windows)

    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        return likeliest(self.labels.names, logits[0].mean(axis=0) if logits else None)

    def review(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        return compared(example.label, prediction["label"], prediction["score"]) | {"scores": prediction["scores"]}

    def score(self, examples: list[Example], predictions: list[Prediction]) -> dict[str, Any]:
        true, predicted = [example.label for example in examples], [one["label"] for one in predictions]
        error = calibration_error([one["score"] for one in predictions], list(map(operator.eq, true, predicted)))
        return class_scores(true, predicted, self.labels.names) | {"calibration_error": error}

    def commonest_guesses(self, examples: Sequence[Example]) -> list[Prediction]:
        return [{"label": mode(example.label for example in examples), "score": 1.0}] * len(examples)


class MultiLabel(Classification):
    """Each label has a probability of its own, by a sigmoid."""

    adjustable = ("length", "threshold", "label_separator")

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("macro_f1", "f1", "accuracy") if self.options.class_weights else ("f1", "macro_f1", "accuracy")

    @staticmethod
    def parse_labels(examples: list[Example], options: Any) -> tuple[list[Example], Metadata]:
        examples = with_label_lists(examples, options.label_separator or SEPARATOR)
        if marks := count_marks(examples):
            say(f"each example has {marks} zeros and ones, which are read as marks of the labels 0, 1, ...")
            examples = list(map(marked, examples))
        examples = [example._replace(label=tuple(dict.fromkeys(example.label))) for example in examples]
        return examples, {"multi_label": True, "marks": marks}

    def read(self, data: Data, columns: Columns) -> list[Example]:
        """Lists are marks if they were in training. For a published head, they are if there is one for each label."""
        examples, _ = self.read_table(data, columns, self.metadata)
        examples = with_label_lists(examples, self.options.label_separator or SEPARATOR)
        if (marks := count_marks(examples)) and marks == self.metadata.get("marks", self.outputs):
            examples = list(map(marked, examples))
        name = self._naming({label for example in examples for label in example.label})
        return [e._replace(label=tuple(dict.fromkeys(name(label, e.where()) for label in e.label))) for e in examples]

    def target(self, label: Any) -> Any:
        marks = np.zeros(self.outputs, np.int8)
        marks[[self.labels.numbers[name] for name in label]] = 1
        return marks

    @staticmethod
    def classes(example: Example) -> Iterable[str]:
        return example.label

    def targets(self, examples: Sequence[Example]) -> Targets:
        values = np.array([self.target(example.label) for example in examples], np.float32)
        return Targets(SIGMOID, values, np.where(values, *self._weights()))

    def _weights(self) -> np.ndarray:
        """Of having each label, and of lacking it. If they are balanced, the two count as much in all."""
        if not self.options.class_weights:
            return np.ones((2, self.outputs), np.float32)
        having, examples = np.array(self.metadata["counts"], np.float32), self.metadata["examples"]
        return examples / 2 / np.maximum([having, examples - having], 1)

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        import jax.numpy as jnp  # which an export does without
        import optax

        losses = optax.sigmoid_binary_cross_entropy(self.combined(logits), jnp.asarray(batch.targets, jnp.float32))
        losses *= jnp.where(batch.targets, *self._weights())
        return jnp.sum(losses.sum(axis=-1) * batch.valid)

    def first_bias(self, windows: Sequence[Window]) -> np.ndarray:
        if self.options.class_weights:
            return np.zeros(self.outputs, np.float32)
        having = sum(np.asarray(window.targets[0], np.float32) for window in windows)
        return np.log((having + 1) / (len(windows) - having + 1), dtype=np.float32)

    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        if not logits:
            return {"labels": [], "scores": {}}
        means = logits[0].mean(axis=0)
        scores = dict(zip(self.labels.names, expit(means).tolist(), strict=True))
        labels = [label for label, score in scores.items() if score >= self.options.threshold]
        score = math.prod(p if label in labels else 1 - p for label, p in scores.items())
        return {"labels": labels, "scores": scores, "_score": score, "_logits": means}

    def answer(self, prediction: Prediction) -> tuple[Any, float | None]:
        """The score is the probability of this very set of labels."""
        return prediction["labels"], prediction.get("_score")

    def review(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        expected = sorted(example.label, key=self.labels.numbers.__getitem__)
        return compared(expected, *self.answer(prediction)) | {"scores": prediction["scores"]}

    def score(self, examples: list[Example], predictions: list[Prediction]) -> dict[str, Any]:
        """The calibration error is over each label of each example."""
        true, names = [example.label for example in examples], self.labels.names
        probabilities = [one["scores"].get(name, 0.0) for one in predictions for name in names]
        error = calibration_error(probabilities, [name in labels for labels in true for name in names])
        return label_set_scores(true, [one["labels"] for one in predictions], names) | {"calibration_error": error}

    def commonest_guesses(self, examples: Sequence[Example]) -> list[Prediction]:
        commonest = multimode(label for example in examples for label in example.label)[:1]
        return [{"labels": commonest, "scores": {}}] * len(examples)


def _is_sure(columns: Columns, layout: Any) -> bool:
    """Whether the user or a header says which the labels are. In Python's tuples they come last."""
    names = layout and layout["names"]
    return not layout or columns.label is not None or bool(names and LABEL_NAME.fullmatch(names[-1].casefold()))


def _check_labels(examples: list[Example], members: dict[str, list[Example]], several: bool, is_sure: bool) -> None:
    if len({frozenset(example.label) if several else example.label for example in examples}) == 1:
        raise UserError(
            f"{examples[0].where()} and every row after it have the label {examples[0].label!r}; "
            "a classifier needs two classes or more, so check --label-column"
        )
    if joined := likely_separator(members):
        warn(
            f"{members[joined[0]][0].where()} has the label {joined[0]!r}, which is read as one; if it is several, "
            f"give --multi-label --label-separator {joined[1]!r}"
        )
    are_numbers = all(map(as_number, members)) and not all(isinstance(spelling(label), int) for label in members)
    most = MOST_RARE_CLASSES if is_sure and not are_numbers else MOST_DOUBTFUL_CLASSES
    if len(members) > max(most, sum(map(len, members.values())) // 2):
        raise UserError(
            f"{examples[0].source} has {len(members):,} classes in {len(examples):,} rows; "
            "check --label-column, or use finetune regress for numbers"
        )
    if fault := respelled((label, first.where) for label, (first, *_) in members.items()):
        raise UserError(f"{fault}; spell them alike")
    if alone := [label for label, some in members.items() if len(some) == 1]:
        (first,), count = members[alone[0]], counted(len(alone), "such label")
        remedy = "; give --header if it is a header" if first is examples[0] else ""
        warn(f"{first.where()} is the only example of {alone[0]!r} ({count}){remedy}")
    if mark := _unlabelled(members):
        warn(
            f"{members[mark][0].where()} has the label {mark!r} ({counted(len(members[mark]), 'row')} in all), "
            f"which is read as a class; if it marks rows that have no label, give --ignore-label={mark}"
        )


def _unlabelled(members: dict[str, list[Example]]) -> str | None:
    """A label that data sets give to rows with none. Beside 1 alone, or as common as 0 and 1, -1 is a sentiment."""
    for label, some in members.items():
        others = {spelling(other): len(rows) for other, rows in members.items() if other != label}
        scale = set(others) <= {0, 1} and 2 * len(some) >= min(others.values(), default=0)
        negative = any(isinstance(other, int) and other < 0 for other in others)
        if len(others) > 1 and spelling(label) in NO_LABEL and not (spelling(label) == -1 and (scale or negative)):
            return label
    return None
