"""A number for a text or a pair, such as how similar the two are."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfm.data.examples import Columns, Example
from tfm.data.windows import Window, WindowBatch
from tfm.errors import UserError
from tfm.tasks.finetune.problem import Data, Facts, Logits, Prediction, Reading
from tfm.tasks.finetune.texts import TextProblem


class Regression(TextProblem):
    """The head learns labels of mean 0 and deviation 1, so that one recipe suits prices and scores alike."""

    name = "regress"
    metrics = ("spearman", "pearson")
    outputs = 1
    numeric = True

    @staticmethod
    def as_label(given: Any) -> float:
        if not math.isfinite(float(given)):
            raise ValueError
        return float(given)

    @classmethod
    def read_training(cls, data: Data, columns: Columns) -> tuple[list[Example], Facts]:
        examples, facts = cls.read_table(data, columns, {})
        labels = np.array([example.label for example in examples])
        if not np.ptp(labels):
            raise UserError(
                f"{examples[0].where()} and every row after it have the label {labels[0]:g}; check --label-column"
            )
        return examples, facts | {"mean": float(labels.mean()), "deviation": float(labels.std())}

    def read(self, data: Data, columns: Columns) -> list[Example]:
        return self.read_table(data, columns, self.facts)[0]

    def target(self, label: float) -> float:
        return (label - self.facts.get("mean", 0)) / self.facts.get("deviation", 1)

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        return jnp.sum(jnp.square(self.combined(logits)[..., 0] - batch.targets) * batch.real)

    def first_bias(self, windows: Sequence[Window]) -> np.ndarray:
        return np.zeros(self.outputs, np.float32)

    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        if not logits:
            return {"score": None}
        return {"score": float(np.mean(logits)) * self.facts.get("deviation", 1) + self.facts.get("mean", 0)}

    def score(self, examples: list[Example], predictions: list[Prediction]) -> dict[str, Any]:
        true, predicted = np.array([[e.label for e in examples], [p["score"] for p in predictions]])
        return correlations(true, predicted) | {"rmse": float(np.sqrt(np.mean(np.square(true - predicted))))}


def correlations(true: np.ndarray, predicted: np.ndarray) -> dict[str, float | None]:
    """None where either side is constant."""
    from scipy import stats  # slow to import

    varied = np.ptp(true) and np.ptp(predicted)
    kinds = {"spearman": stats.spearmanr, "pearson": stats.pearsonr}
    return {name: 100 * float(kind(true, predicted).statistic) if varied else None for name, kind in kinds.items()}
