"""From the hypotheses of a search to translations that a user can read."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tfm.data import sentences
from tfm.data.tokenizers.multilingual import openings
from tfm.data.tokenizers.protocol import TranslatorTokenizer
from tfm.decoding.hypotheses import Hypotheses
from tfm.errors import UserError
from tfm.inference.scoring import BROKEN
from tfm.runtime.console import warn
from tfm.tasks.translate.aligning import Alignment
from tfm.tasks.translate.network import SearchConfig
from tfm.tasks.translate.segmenting import Parts

# Byte pieces can spell anything, but a translation is one line, and safe to print.
_NOT_IN_A_LINE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


@dataclass(frozen=True)
class Translation:
    text: str
    score: float  # what the search ranks by: log-probability / length ** length_penalty
    confidence: float  # the geometric mean of `probabilities`
    tokens: list[str]
    probabilities: list[float]
    finished: bool  # False if the length limit came before </s>
    alignment: Alignment | None = None  # if that was asked for


Search = Callable[[list[list[int]], SearchConfig], list[Hypotheses]]


def search_parts(search: Search, lines: Sequence[Parts], config: SearchConfig) -> list[list[Hypotheses]]:
    """For each part of each line."""
    found = iter(search([source for parts in lines for source in parts.ids], config))
    return [[next(found) for _ in parts.ids] for parts in lines]


def of_parts(parts: list[Hypotheses], tokenizer: TranslatorTokenizer, config: SearchConfig) -> list[Translation]:
    """Best first. Each joins the hypotheses of one rank from all the parts of the line."""
    ranks = [rank for rank in range(config.n_best) if all(np.isfinite(part.scores[rank]) for part in parts)]
    if not ranks:
        raise UserError(BROKEN)
    return [_joined(parts, rank, tokenizer, config.length_penalty) for rank in ranks]


def best_ids(found: Hypotheses) -> tuple[int, ...]:
    if not np.isfinite(found.scores[0]):
        raise UserError(BROKEN)
    if not found.finished[0]:
        warn("the translation reached the length limit unfinished")
    return tuple(found.ids[0, : found.lengths[0]].tolist())


def _joined(parts: list[Hypotheses], rank: int, tokenizer: TranslatorTokenizer, length_penalty: float) -> Translation:
    forced = len(openings(tokenizer)[1])  # a language's token, which counts only in the score
    ids = [part.ids[rank, forced : part.lengths[rank]].tolist() for part in parts]
    log_probs = [value for part in parts for value in part.log_probs[rank, forced : part.lengths[rank]].tolist()]
    length = max(len(log_probs), 1)
    return Translation(
        text=sentences.join([_NOT_IN_A_LINE.sub(" ", tokenizer.decode(part)).strip() for part in ids]),
        score=sum(log_probs) / (length + forced * len(parts)) ** length_penalty,
        confidence=math.exp(sum(log_probs) / length),
        tokens=[piece for part in ids for piece in tokenizer.pieces(part)],
        probabilities=[math.exp(value) for value in log_probs],
        finished=all(part.finished[rank] for part in parts),
    )
