"""Trains a SentencePiece vocabulary on a seeded sample of the text."""

import io
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import sentencepiece

from tfm.data.chunks import Spool, chunked
from tfm.errors import UserError
from tfm.runtime.console import say

# The most characters in the sample. A line counts for this many more, for what it costs the trainer.
SAMPLE_CHARACTERS, PER_LINE = 32_000_000, 32
# The trainer skips long lines without a word, so they reach it in parts.
PART = 1000
AT_ONCE = 1024  # parts


def sample(texts: Iterable[str], capacity: int = SAMPLE_CHARACTERS) -> Iterator[str]:
    """A uniform sample in the text's order, from one pass over it: the parts that draw the highest numbers.

    Those that may be among them wait on disk, and only their numbers and sizes are in memory.
    """
    rng, lowest, added = random.Random(0), -1.0, 0
    candidates: Spool[tuple[float, str]] = Spool()
    held = [np.zeros((0, 2))]  # a draw and a size in each row
    parts = (text[start : start + PART] for text in texts for start in range(0, len(text), PART))
    for chunk in chunked(parts, AT_ONCE):
        if chosen := [(draw, part) for part in chunk if (draw := rng.random()) > lowest]:
            candidates.extend(chosen)
            held.append(np.array([(draw, len(part) + PER_LINE) for draw, part in chosen]))
            added += held[-1][:, 1].sum()
        if added > capacity:
            fitting, lowest = _fitting(np.concatenate(held), lowest, capacity)
            held, added = [fitting], 0
    _, lowest = _fitting(np.concatenate(held), lowest, capacity)
    return (part for draw, part in candidates if draw > lowest)


def _fitting(held: np.ndarray, lowest: float, capacity: int) -> tuple[np.ndarray, float]:
    """The rows with the highest draws that fit in the sample, and the highest draw that has been left out."""
    held = held[np.argsort(-held[:, 0])]
    count = np.searchsorted(np.cumsum(held[:, 1]), capacity, "right")
    return held[:count], float(held[count, 0]) if count < len(held) else lowest


def choose_size(size: int, least: int, may_grow: bool) -> int:
    """`least` pieces only spell characters. A preset's size grows until a quarter of it is left for longer pieces."""
    if may_grow and least + size // 4 > size:
        say(f"the text has many characters, so the vocabulary grows from {size:,} to {least + size // 4:,} pieces")
        return least + size // 4
    if size < least:
        raise UserError(
            f"--vocab-size {size} cannot hold every character of this text; the least that works is {least}"
        )
    return size


def train_pieces(lines: Iterable[str], size: int, **options: Any) -> bytes:
    """A byte-pair model with every character of `lines`, unnormalised, and at most `size` pieces."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        max_sentence_length=4 * PART,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def note_size(pieces: int, asked: int) -> None:
    if pieces < asked:
        say(f"the text is too short for {asked:,} pieces, so the vocabulary has {pieces:,}")
