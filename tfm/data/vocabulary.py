"""Trains a SentencePiece vocabulary on a seeded sample of the text."""

import io
import random
from collections.abc import Iterable
from typing import Any

import sentencepiece

from tfm.console import say
from tfm.errors import UserError

SAMPLE_LINES = 1_000_000
# The trainer skips long lines without a word, so they reach it in parts.
PART = 1000


def sample(texts: Iterable[str]) -> list[str]:
    """A uniform sample, in one pass and bounded memory."""
    chance = random.Random(0)
    kept: list[str] = []
    parts = (text[start : start + PART] for text in texts for start in range(0, len(text), PART))
    for seen, part in enumerate(parts):
        if seen < SAMPLE_LINES:
            kept.append(part)
        elif (slot := chance.randrange(seen + 1)) < SAMPLE_LINES:
            kept[slot] = part
    return kept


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
