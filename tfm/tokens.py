"""The one form in which text reaches a model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tfm.errors import UserError


class Tokens(NamedTuple):
    """Rows of token ids. A row holds one or more segments, numbered from 1; segment 0 is padding.

    For a model that reads spellings, an id is a few numbers, and `ids` has a third axis.
    """

    ids: Int[Any, "batch length ..."]
    segment_ids: Int[Any, "batch length"]
    positions: Int[Any, "batch length"]

    def with_vectors(self, vectors: Float[Any, "batch length width"]) -> "Tokens":
        """A model reads these in place of the ids' rows of its table, so a gradient can be taken by them."""
        if vectors.ndim != 3 or vectors.shape[:2] != self.positions.shape:
            raise UserError(f"give a vector for each of the {self.positions.shape} tokens, not {vectors.shape}")
        return self._replace(ids=vectors)

    @property
    def are_vectors(self) -> bool:
        return np.ndim(self.ids) == 3 and not np.issubdtype(self.ids.dtype, np.integer)

    @classmethod
    def pack(cls, rows: Sequence[Sequence[Any]], length: int) -> "Tokens":
        """Lays each row's sequences of ids end to end. Positions start again in each sequence."""
        segment_ids, positions = np.zeros((2, len(rows), length), np.int32)
        first = next((sequence[0] for sequences in rows for sequence in sequences if len(sequence)), 0)
        ids = np.zeros((len(rows), length, *np.shape(first)), np.int32)
        counting = np.arange(length)
        for row, sequences in enumerate(rows):
            start = 0
            for segment, sequence in enumerate(sequences, 1):
                end = start + len(sequence)
                if end > length:
                    raise ValueError(f"row {row} holds more than {length} tokens")
                ids[row, start:end] = sequence
                segment_ids[row, start:end] = segment
                positions[row, start:end] = counting[: end - start]
                start = end
        return cls(ids, segment_ids, positions)

    @classmethod
    def pad(cls, sequences: Sequence[Any], length: int | None = None) -> "Tokens":
        """One sequence of ids a row, padded to `length`, or to the longest."""
        return cls.pack([[sequence] for sequence in sequences], length or max(map(len, sequences)))
