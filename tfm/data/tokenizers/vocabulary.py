"""Trains a SentencePiece vocabulary on a seeded sample of the text."""

import heapq
import io
import random
from collections.abc import Iterable
from typing import Any

import sentencepiece

from tfm.errors import UserError
from tfm.runtime.console import say

# The most characters in the sample. A line counts for this many more, which is what it costs to hold.
SAMPLE_CHARACTERS, PER_LINE = 32_000_000, 32
# The trainer skips long lines without a word, so they reach it in parts.
PART = 1000


def sample(texts: Iterable[str]) -> list[str]:
    """A uniform sample in the text's order, in one pass and bounded memory: the parts that draw the highest numbers."""
    rng, held, lowest = random.Random(0), 0, -1.0
    kept: list[tuple[float, int, str]] = []
    parts = (text[start : start + PART] for text in texts for start in range(0, len(text), PART))
    for number, part in enumerate(parts):
        if (drawn := rng.random()) > lowest:
            heapq.heappush(kept, (drawn, number, part))
            held += len(part) + PER_LINE
            while held > SAMPLE_CHARACTERS:
                lowest, _, dropped = heapq.heappop(kept)
                held -= len(dropped) + PER_LINE
    return [part for _, _, part in sorted(kept, key=lambda entry: entry[1])]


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


def train_pieces(lines: list[str], size: int, **options: Any) -> bytes:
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
