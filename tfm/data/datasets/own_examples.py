"""A user's own examples as rows: anything with a length and indexing, whose items are pytrees of arrays."""

import hashlib
import numbers
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.dtypes import canonicalize_dtype
from jaxtyping import Bool, UInt32

from tfm.data.datasets.batches import EMPTY_ROW, spread
from tfm.errors import UserError

DIGEST_SAMPLE = 1000  # examples


class OwnBatch(NamedTuple):
    examples: Any  # a row that only fills the batch up repeats the first example, so that a loss stays finite there
    valid: Bool[np.ndarray, " batch"]
    seeds: UInt32[np.ndarray, " batch"] | None


class OwnRows:
    """`name` is the argument that gave the `examples`. Rows to validate on are not `seeded`."""

    row_tokens = 1

    def __init__(self, examples: Any, name: str, seeded: bool) -> None:
        indexed = hasattr(examples, "__len__") and hasattr(examples, "__getitem__")
        if not indexed or isinstance(examples, str) or _holds_columns(examples):
            raise UserError(
                f"{name} must have a length, and give one example for each index, as a list of dicts of arrays does; "
                f"it is a {type(examples).__name__}"
            )
        if not len(examples):
            raise UserError(f"{name} is empty")
        self._examples, self._name, self._seeded = examples, name, seeded
        self._first, self._structure = self._arrays(0)
        self.tokens = len(examples)

    def __len__(self) -> int:
        return len(self._examples)

    def batch(self, rows: np.ndarray, seeds: np.ndarray) -> OwnBatch:
        examples = [self._first if row == EMPTY_ROW else self._checked(row) for row in rows.tolist()]
        columns = zip(self._first, zip(*examples, strict=True), strict=True)
        stacked = [np.stack(column).astype(canonicalize_dtype(first.dtype)) for first, column in columns]
        valid = rows != EMPTY_ROW
        return OwnBatch(jax.tree.unflatten(self._structure, stacked), valid, seeds if self._seeded else None)

    def digest(self) -> str:
        """Of an even sample, since the examples may be many, and made only when they are asked for."""
        count = min(len(self), DIGEST_SAMPLE)
        digest = hashlib.sha256(str(len(self)).encode())
        for row in spread(np.arange(count), count, len(self)).tolist():
            for array in self._checked(row):
                digest.update(array.tobytes())
        return digest.hexdigest()[:20]

    def _arrays(self, row: int) -> tuple[list[np.ndarray], Any]:
        leaves, structure = jax.tree.flatten(self._examples[row], is_leaf=_is_list_of_numbers)
        arrays = list(map(np.asarray, leaves))
        for leaf, array in zip(leaves, arrays, strict=True):
            if array.dtype.kind in "OSUMm":
                raise UserError(f"{self._name}[{row}] holds {leaf!r:.40}; give only numbers and arrays of them")
        if not arrays:
            raise UserError(f"{self._name}[{row}] holds no array")
        return arrays, structure

    def _checked(self, row: int) -> list[np.ndarray]:
        arrays, structure = self._arrays(row)
        if structure != self._structure or not all(map(_fits, arrays, self._first)):
            found, wanted = _described(structure, arrays), _described(self._structure, self._first)
            raise UserError(f"{self._name}[{row}] is {found}, and {self._name}[0] is {wanted}; make them alike")
        return arrays


def _holds_columns(examples: Any) -> bool:
    """As a dict, a DataFrame or a pair of arrays such as (inputs, labels) does."""
    if isinstance(examples, tuple) and len(examples) == 2:
        return all(getattr(column, "ndim", 0) for column in examples)
    return isinstance(examples, dict) or hasattr(examples, "iloc")


def _is_list_of_numbers(x: Any) -> bool:
    return isinstance(x, list) and bool(x) and isinstance(x[0], numbers.Number)


def _fits(array: np.ndarray, first: np.ndarray) -> bool:
    is_castable = array.dtype == first.dtype or np.can_cast(array.dtype, first.dtype, "same_kind")
    return array.shape == first.shape and is_castable


def _described(structure: Any, arrays: list[np.ndarray]) -> str:
    return str(jax.tree.unflatten(structure, [f"{x.dtype}{list(x.shape)}" for x in arrays]))
