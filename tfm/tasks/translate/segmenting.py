"""The parts that a translator takes a line in: its sentences, or as much of it as fits."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from tfm.data import sentences
from tfm.data.segments import segments
from tfm.data.tokenizers.protocol import TranslatorTokenizer
from tfm.errors import UserError
from tfm.tasks.translate.limits import Limits

Segmenting = Literal["auto", "sentences", "none"]
# What may open a line and hold for all of it: a T5's task of translating, or the language that a Marian is to write.
_INSTRUCTION = re.compile(r"translate( [\w-]+){0,6} (in)?to [\w -]{1,30}:|>>\w+<<", re.IGNORECASE)


class Parts(NamedTuple):
    """Of one line."""

    ids: list[list[int]]  # without the prefix and </s>. A blank line has none
    were_too_long: bool


class Segmenter(NamedTuple):
    tokenizer: TranslatorTokenizer
    limits: Limits
    is_told_its_task: bool  # as a T5 is

    def __call__(self, lines: Sequence[str], segment: Segmenting, prefix: str | None, room: int) -> list[Parts]:
        """A part has fewer than `room` tokens."""
        if segment not in get_args(Segmenting):
            raise UserError(f"--segment must be auto, sentences or none, not {segment!r}")
        return [self._parts(line.strip(), segment, prefix, room) for line in lines]

    def _parts(self, line: str, segment: Segmenting, prefix: str | None, room: int) -> Parts:
        instruction, line = self._split_instruction(line, room)
        singly = self._takes_sentences(prefix, instruction) if segment == "auto" else segment == "sentences"
        opening = self.tokenizer.encode(instruction) if instruction else []
        texts = [text.strip() for text in (segments(line) if singly else [line]) if text]
        parts = [self._fitted(text, room - len(opening), singly) for text in texts]
        return Parts([[*opening, *ids] for some in parts for ids in some], any(len(some) > 1 for some in parts))

    def _split_instruction(self, line: str, room: int) -> tuple[str, str]:
        found = _INSTRUCTION.match(line) if self.is_told_its_task or line.startswith(">>") else None
        if not found or found[0] == line or 2 * len(self.tokenizer.encode(found[0])) >= room:
            return "", line
        return found[0], line[found.end() :].strip()

    def _takes_sentences(self, prefix: str | None, instruction: str) -> bool:
        """A run goes by its training pairs, unless a T5 is now told another task. A published translator does."""
        own, prefix = ((text or "").strip() for text in (self.limits.prefix, prefix))
        if self.limits.sentences is not None and (prefix == own or not self.is_told_its_task):
            return self.limits.sentences
        return not self.is_told_its_task or "translat" in (prefix or instruction).lower()

    def _fitted(self, text: str, room: int, is_sentence: bool) -> list[list[int]]:
        """Whole if it fits. Otherwise a sentence is cut at its clauses, and a paragraph into runs of sentences."""
        if len(ids := self.tokenizer.encode(text)) < room:
            return [ids]
        pieces = sentences.split_to_fit(text, lambda part: len(self.tokenizer.encode(part)) < room)
        runs: list[list[int]] = []
        for ids in self.tokenizer.encode_all(pieces):
            if runs and not is_sentence and len(runs[-1]) + len(ids) < room:
                runs[-1] += ids
            else:
                runs.append(ids)
        return runs
