"""The log-probability of lines, and how often the good sentence of a minimal pair is the likelier."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tfm.data.datasets.windows import Window
from tfm.data.readers.examples import Example
from tfm.inference.lines import as_texts
from tfm.inference.predictions import write_predictions
from tfm.inference.scoring import RunWindows, Score, score_windows
from tfm.inference.tokenising import warn_of_long, warn_of_unknown
from tfm.runtime.console import counted, warn
from tfm.runtime.paths import PathLike


def score_lines(
    tokenizer: Any,
    lines: Iterable[str],
    length: int,
    size: int,
    windows: Callable[[list[int]], Iterable[Window]],
    run: RunWindows,
    batch_size: int,
) -> list[Score]:
    """A window of `length` tokens holds `size` of text. Equal lines are scored once, so that they tie exactly."""
    lines = as_texts(lines)
    encoded = [tuple(found.ids) for found in tokenizer.encode_corpus(lines)]
    warn_of_long(lines, encoded, size, length, "each token is scored on the text near it")
    warn_of_unknown(tokenizer, lines, encoded)
    distinct = list(dict.fromkeys(encoded))
    scores = score_windows(run, [windows(list(ids)) for ids in distinct], batch_size)
    found = dict(zip(distinct, scores, strict=True))
    return [dict(found[ids]) for ids in encoded]


def judge(
    score: Callable[[list[str]], list[Score]], pairs: list[Example], predictions: PathLike | None
) -> dict[str, Any]:
    """As Warstadt et al. (2020) do. A tie is wrong."""
    scores = score([text for pair in pairs for text in pair.texts])
    found = np.reshape([one["log_probability"] for one in scores], (-1, 2))
    right = found[:, 0] > found[:, 1]
    if len(ties := np.flatnonzero(found[:, 0] == found[:, 1])):
        where, count = pairs[ties[0]].where(), counted(len(ties), "pair")
        warn(f"{where} has sentences that this model cannot tell apart, which counts as wrong ({count} in all)")
    write_predictions(predictions, map(_review, pairs, found.tolist()))

    paradigms = defaultdict(list)
    for pair, is_right in zip(pairs, right, strict=True):
        if pair.label:
            paradigms[pair.label].append(is_right)
    classes = {name: {"accuracy": 100 * float(np.mean(some)), "support": len(some)} for name, some in paradigms.items()}
    by_paradigm = {"classes": classes} if 1 < len(classes) < len(pairs) else {}
    return {"accuracy": 100 * float(right.mean()), "examples": len(pairs)} | by_paradigm


def _review(pair: Example, found: list[float]) -> dict[str, Any]:
    where = {"file": pair.source, "line": pair.lines[0]}
    return where | {"input": list(pair.texts), "log_probabilities": found, "correct": found[0] > found[1]}
