"""What a head asks of a model's network: windows of tokens in, arrays out. JAX gives it, or else an export's engine.

Nothing that a head needs imports JAX, which takes longer than an export takes to answer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from tfm.data.datasets.windows import Window, WindowBatch
from tfm.errors import UserError

if TYPE_CHECKING:
    from tfm.models.heads import Kind
    from tfm.runtime.devices import Params

Watch = Callable[[np.ndarray, WindowBatch], object]  # gets each batch's outputs


def refuse_nan(logits: np.ndarray, batch: WindowBatch) -> None:
    require_no_nan(logits[np.asarray(batch.valid, bool)])


class HeadShape(NamedTuple):
    """What a head reads and gives."""

    kind: Kind
    outputs: int = 0
    layers: tuple[Any, ...] = ()  # a head of vectors has these in place of `outputs`
    pooling: str | None = None  # if it is not the backbone's own


class AnyNetwork(Protocol):
    @property
    def config(self) -> Any: ...

    @property
    def limits(self) -> Any:
        """How long a text it takes."""

    @property
    def precision(self) -> str:
        """Of its matrix products."""

    def in_jax(self, purpose: str) -> Any:
        """Itself, with its `module` and `params`. An engine refuses the `purpose`, such as "fill masks"."""

    def steady(self) -> Self:
        """For a server: a copy with so few shapes that all can be compiled before the first request."""


class Network(AnyNetwork, Protocol):
    """Of a model that reads one text, or a pair."""

    @property
    def head(self) -> Params:
        """The weights of its head, unless an engine holds them."""

    def with_head(self, head: Params) -> Self: ...

    def states(self, windows: Sequence[Window], layers: tuple[int, ...], mean: bool, batch_size: int) -> list[Any]:
        """Of these layers, end to end: the state at each index, or the `mean` from there to the end of its segment."""

    def logits(
        self, head: HeadShape, windows: Sequence[Window], batch_size: int, watch: Watch = refuse_nan
    ) -> list[np.ndarray]:
        """Of its head, at the indices of each window. Only training, which is in JAX, gives a `watch`."""

    def projected(self, head: HeadShape, vectors: Any) -> np.ndarray:
        """Through the layers of a head of vectors."""


def require_no_nan(output: np.ndarray) -> np.ndarray:
    """Finite weights may still overflow."""
    if np.isnan(output).any():
        raise UserError("the model computes NaN; its weights are broken, or too large for its --dtype")
    return output


def require_batch_size(size: int) -> None:
    if size < 1:
        raise UserError(f"--batch-size must be at least 1, not {size}")
