"""A number for a text or a pair, such as how similar the two are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from tfm.data.datasets.windows import Window, WindowBatch
from tfm.data.readers.examples import Columns, Example
from tfm.errors import UserError
from tfm.interop.huggingface.heads import PublishedHead
from tfm.metrics.correlations import correlations
from tfm.tasks.finetune.linear import IDENTITY, Targets
from tfm.tasks.finetune.problem import Data, Metadata, Prediction, Reading
from tfm.tasks.finetune.texts import TextProblem

if TYPE_CHECKING:
    from jaxtyping import Array

    from tfm.inference.headed import Logits
    from tfm.runtime.devices import Params


class Regression(TextProblem):
    """The head learns labels of mean 0 and deviation 1, so that one recipe suits prices and scores alike."""

    name = "regress"
    facts = ("texts", "layout", "pooling", "mean", "deviation")
    metrics = ("spearman", "pearson")
    outputs = 1
    numeric = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.scores_pairs = self.metadata.get("texts") != 1

    @staticmethod
    def as_label(given: Any) -> float:
        if not math.isfinite(float(given)):
            raise ValueError
        return float(given)

    @classmethod
    def read_training(cls, data: Data, columns: Columns, options: Any) -> tuple[list[Example], Metadata]:
        examples, metadata = cls.read_table(data, columns, {})
        labels = np.array([example.label for example in examples])
        if not np.ptp(labels):
            raise UserError(
                f"{examples[0].where()} and every row after it have the label {labels[0]:g}; check --label-column"
            )
        return examples, metadata | {"mean": float(labels.mean()), "deviation": float(labels.std())}

    def read(self, data: Data, columns: Columns) -> list[Example]:
        return self.read_table(data, columns, self.metadata)[0]

    def target(self, label: float) -> float:
        return (label - self.metadata.get("mean", 0)) / self.metadata.get("deviation", 1)

    def targets(self, examples: Sequence[Example]) -> Targets:
        values = np.array([[self.target(example.label)] for example in examples], np.float32)
        return Targets(IDENTITY, values, np.full_like(values, 2))  # for the whole squared error

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        errors = self.combined(logits)[..., 0] - batch.targets
        return (errors**2 * batch.valid).sum()

    def first_bias(self, windows: Sequence[Window]) -> np.ndarray:
        return np.zeros(self.outputs, np.float32)

    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        if not logits:
            return {"score": None}
        return {"score": self.in_units(float(np.mean(logits)))}

    def answer(self, prediction: Prediction) -> tuple[Any, float | None]:
        return prediction["score"], prediction["score"]

    def in_units(self, logits: Any) -> Any:
        return logits * self.metadata.get("deviation", 1) + self.metadata.get("mean", 0)

    def published_head(self, params: Params) -> PublishedHead:
        """Its last layer takes in the labels' scale, which transformers has nowhere else to keep."""
        output = params["output"]
        scaled = {"kernel": output["kernel"] * self.metadata.get("deviation", 1), "bias": self.in_units(output["bias"])}
        metadata = {name: value for name, value in self.metadata.items() if name not in ("mean", "deviation")}
        return super().published_head(params | {"output": scaled})._replace(metadata=metadata)

    def review(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        number = prediction["score"]
        return {"expected": example.label, "predicted": number, "score": number, "error": number - example.label}

    def score(self, examples: list[Example], predictions: list[Prediction]) -> dict[str, Any]:
        true, predicted = np.array([[e.label for e in examples], [p["score"] for p in predictions]])
        return correlations(true, predicted) | {"rmse": float(np.sqrt(np.mean(np.square(true - predicted))))}
