"""What the loop needs to know of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Int

from tfm.data.datasets.batches import Batch, Rows
from tfm.runtime.devices import Params
from tfm.training.evaluation import Sums
from tfm.training.records import Record


@dataclass(frozen=True)
class Measure:
    """A call gives each sum / its weight, over the validation rows."""

    means: Callable[[], dict[str, float]]
    device_rows: int  # that the plan has room for on a device at once, which a task's own passes keep to

    def __call__(self) -> dict[str, float]:
        return self.means()


class Baseline(NamedTuple):
    """The model of step 0, which a run keeps unless a later one is better."""

    params: Params
    metrics: Record
    bars: Record = {}  # that a later step has to clear as well: the highest loss, and the least of any score
    slack: float = 0.0  # by which a later step may trail the top score, and still count as the best


class Task(ABC):
    """A task measures named sums, and gives each a weight (tokens, pairs) that depends on the batch alone.

    The objective is the total of sum / weight over the names that end in `loss`. Weights are counted on the whole batch
    before it is split, which makes accumulation, devices and padded batches exact.
    """

    train: Rows
    valid: Rows | None
    keeps_best = True  # or else the latest checkpoint counts as the best
    unit = "tokens"  # what its rows hold

    def reports(self, name: str) -> bool:
        """Whether the training lines of the metrics have this sum's mean, beside the objective."""
        return name.endswith("auxiliary_loss")

    @property
    def splits(self) -> bool:
        """Whether a batch may be taken in parts, one after the other."""
        return True

    @property
    def row_flops(self) -> float:
        """Of a training step, for each row; 0 if the task does not count them."""
        return 0

    def trains(self, path: tuple[str, ...]) -> bool | Int[np.ndarray, " rows"]:
        """Whether the parameter at this path is updated; or which of its rows are, in ascending order.

        In training, `sums` then gets those rows alone, in place of the whole.
        """
        return True

    def rows_read(self, batch: Batch) -> Params | None:
        """For a sparse update: of each parameter, which is a table, the rows that this batch reads.

        `sums` then always gets those rows, in place of the tables.
        """
        return None

    def rematerialised(self) -> "Task | None":
        """The same task, computing each block again in the backward pass; or None if its model has no blocks."""
        return None

    def give_head_start(self, params: Params) -> Params:
        """Better first weights than those that `init` drew. It may be slow, since only a run that starts calls it."""
        return params

    def begin(self, params: Params, device_rows: int) -> tuple[Params, Baseline | None]:
        """For a run that starts from these weights: those that its first step gets, and what it has to beat.

        `device_rows` is as a `Measure` has it.
        """
        return params, None

    def conclude(self, validations: Mapping[int, Record], best_step: int) -> None:  # noqa: B027
        """Says the last lines of a finished run, given the metrics of each step that was validated."""

    @abstractmethod
    def init(self, key: Array) -> Params: ...

    @abstractmethod
    def weights(self, batch: Batch) -> Sums: ...

    @abstractmethod
    def sums(self, params: Params, batch: Batch, training: bool) -> Sums: ...

    @abstractmethod
    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        """The validation metrics."""
