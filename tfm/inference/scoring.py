"""The log-probability that a model gives to each token of a text."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from tfm.data.chunks import chunked_by_size
from tfm.data.datasets.windows import Window
from tfm.data.readers.unlabelled import Needs
from tfm.errors import UserError
from tfm.inference.lines import Lines
from tfm.inference.network import require_batch_size
from tfm.inference.tables import TableJob

COLUMNS = ("log_probability", "tokens")
Score = dict[str, Any]  # with those keys
TOKENS_AT_ONCE = 2**20  # of windows. BERT reads a text once for each of its tokens
FEW_WINDOWS = 64  # go one row at a time, or a line from a pipe would often wait for a new shape to compile
RunWindows = Callable[[Sequence[Window], int], list[np.ndarray]]  # in batches of that size
BROKEN = "the model gives no finite probabilities; its weights are broken"


def as_score(log_probability: float, tokens: int) -> Score:
    if np.isnan(log_probability):
        raise UserError(BROKEN)
    return {"log_probability": float(log_probability), "tokens": int(tokens)}


def scoring(score: Callable[[Lines[Any]], list[Score]], needs: Needs) -> TableJob:
    return TableJob(needs, COLUMNS, lambda lines: map(itemgetter(*COLUMNS), score(lines)))


def score_windows(run: RunWindows, texts: Sequence[Iterable[Window]], batch_size: int) -> list[Score]:
    """`run` gives a log-probability at each index of a window, and a text has the sum over its windows."""
    require_batch_size(batch_size)
    sums, counts = np.zeros(len(texts)), np.zeros(len(texts), int)
    numbered = ((number, window) for number, windows in enumerate(texts) for window in windows)
    for chunk in chunked_by_size(numbered, lambda item: len(item[1].segments[0].ids), TOKENS_AT_ONCE):
        numbers, windows = zip(*chunk, strict=True)
        size = 1 if len(windows) <= FEW_WINDOWS else batch_size
        for number, found in zip(numbers, run(windows, size), strict=True):
            sums[number] += found.sum(dtype=np.float64)
            counts[number] += len(found)
    return list(map(as_score, sums, counts))
