"""Several corpora in one store, each with its share of every batch."""

import math
import numbers
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tfm.errors import UserError
from tfm.runtime.console import counted

RESOLUTION = 2**32  # shares are whole numbers, so that no rounding builds up over a long run


class Mixture:
    """`starts` holds the first row of each corpus, and then the count of all rows."""

    def __init__(self, names: Sequence[str], starts: Sequence[int], weights: Sequence[float]) -> None:
        self._names = names
        self._rows = [range(first, end) for first, end in pairwise(starts)]
        self._shares = [max(1, round(RESOLUTION * weight / sum(weights))) for weight in weights]
        for name, rows in zip(names, self._rows, strict=True):
            if not rows:
                raise UserError(
                    f"{name} has too little to train on for a weight of its own, or repeats an earlier corpus; "
                    f"give more, or leave it out"
                )

    def draw(self, place: int) -> tuple[range, int]:
        """The rows of the corpus that has this place in the endless run of rows, and how many places it had before.

        The first corpus takes its share of the places, evenly spaced. The others divide the rest in the same way.
        """
        left = sum(self._shares)
        for rows, share in zip(self._rows[:-1], self._shares, strict=False):
            taken = place * share // left
            if (place + 1) * share // left > taken:
                return rows, taken
            place -= taken
            left -= share
        return self._rows[-1], place

    def describe(self) -> str:
        total, parts = self._rows[-1].stop, []
        for name, rows, share in zip(self._names, self._rows, self._shares, strict=True):
            fraction = share / sum(self._shares)
            parts.append(f"{fraction:.1%} from {name} ({fraction * total / len(rows):.2f} passes over it in an epoch)")
        return "a batch has " + ", ".join(parts)


def as_weights(given: Any, corpora: int) -> list[float] | None:
    if given is None:
        return None
    weights = [given] if isinstance(given, str | numbers.Real) else list(given)
    if not all(isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf for weight in weights):
        raise UserError(f"--weights must be numbers above 0, not {given!r}")
    if len(weights) != corpora:
        found = "1 corpus" if corpora == 1 else f"{corpora} corpora"
        raise UserError(
            f"--weights has {counted(len(weights), 'number')} for {found}; give one for each value of "
            "--pairs, --source or --text"
        )
    return list(map(float, weights))
