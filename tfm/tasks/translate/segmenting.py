"""The parts that a translator takes a line in: its sentences, or as much of it as fits."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tfm.data import sentences
from tfm.data.segments import segments
from tfm.data.tokenizers.multilingual import openings
from tfm.data.tokenizers.pipeline import TranslatorPipeline
from tfm.data.tokenizers.protocol import TranslatorTokenizer
from tfm.errors import UserError
from tfm.inference.attention import encode
from tfm.runtime.console import warn
from tfm.tasks.translate.limits import Limits

Segmenting = Literal["auto", "sentences", "none"]
# What may open a line and hold for all of it: a T5's task of translating, or the language that a Marian is to write.
_INSTRUCTION = re.compile(r"translate( [\w-]+){0,6} (in)?to [\w -]{1,30}:|>>\w+<<", re.IGNORECASE)
SUMMARY_RATIO = 0.5  # of target tokens to source tokens, below which a run of paragraphs sums them up


class Parts(NamedTuple):
    """Of one line."""

    ids: list[list[int]]  # of each source, with the prefix and </s>. A blank line has none
    were_too_long: bool
    opening: int  # the tokens of each source that are no part of its text


class Segmenter(NamedTuple):
    tokenizer: TranslatorTokenizer
    limits: Limits

    def __call__(self, lines: Sequence[str], segment: Segmenting = "auto", prefix: str | None = None) -> list[Parts]:
        split = self.splitter(segment, prefix)
        return [split.parts(instruction, [text]) for instruction, text in map(split.instruction_of, lines)]

    def splitter(self, segment: Segmenting, prefix: str | None) -> "Splitter":
        """Without a `prefix`, each source gets the model's own."""
        opening = self.opening(prefix)
        return Splitter(self.tokenizer, self.limits, segment, self.limits.prefix if prefix is None else prefix, opening)

    def opening(self, given: str | None) -> list[int]:
        """The ids of the `given` prefix, or else of the model's own."""
        prefix = self.limits.prefix if given is None else given
        if prefix is None:
            warn(
                "this model is told its task by a prefix, such as --prefix 'translate English to German:'; "
                "if the lines have theirs already, give --prefix ''"
            )
        return prefix_ids(self.tokenizer, prefix, self.limits.longest_source)


class Splitter(NamedTuple):
    """For one call."""

    tokenizer: TranslatorTokenizer
    limits: Limits
    segment: Segmenting
    prefix: str | None
    opening: list[int]

    def instruction_of(self, line: str) -> tuple[str, str]:
        """Any that the line opens with, and the rest of it."""
        line, room = line.strip(), self.limits.longest_source - len(self.opening)
        found = _INSTRUCTION.match(line) if self._is_told_its_task or line.startswith(">>") else None
        if not found or found[0] == line or 2 * len(self.tokenizer.encode(found[0])) >= room:
            return "", line
        return found[0], line[found.end() :].strip()

    def parts(self, instruction: str, texts: Sequence[str]) -> Parts:
        """No part runs from one of the `texts` into the next."""
        singly = self.goes_singly(instruction)
        opening = [*self.opening, *self.tokenizer.encode(instruction)] if instruction else self.opening
        texts = [part.strip() for text in texts for part in (segments(text) if singly else [text]) if part]
        parts = [self._fitted(text, self.limits.longest_source - len(opening), singly) for text in texts]
        sources = [[*opening, *ids, self.tokenizer.end_id] for some in parts for ids in some]
        return Parts(sources, any(len(some) > 1 for some in parts), len(opening))

    def goes_singly(self, instruction: str) -> bool:
        """Whether the model gets one sentence at a time."""
        return self.takes_sentences(instruction) if self.segment == "auto" else self.segment == "sentences"

    def translates(self, instruction: str) -> bool:
        """Whether the model is to say all that its source does. A summary or a label keeps no markup."""
        if self._is_trained_for_it:
            return bool(self.limits.sentences) or self.limits.length_ratio > SUMMARY_RATIO
        return self.takes_sentences(instruction)

    @property
    def _is_told_its_task(self) -> bool:
        return isinstance(self.tokenizer, TranslatorPipeline)

    @property
    def _is_trained_for_it(self) -> bool:
        """Whether it is a run that knows its pairs, and not a T5 that is now told another task."""
        own, prefix = ((text or "").strip() for text in (self.limits.prefix, self.prefix))
        return self.limits.sentences is not None and (prefix == own or not self._is_told_its_task)

    def takes_sentences(self, instruction: str) -> bool:
        """A run goes by its training pairs. A published translator does."""
        if self._is_trained_for_it:
            return bool(self.limits.sentences)
        return not self._is_told_its_task or "translat" in ((self.prefix or "").strip() or instruction).lower()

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


def prefix_ids(tokenizer: TranslatorTokenizer, prefix: str | None, length: int) -> list[int]:
    """After any token of the source's language. `length` is the most tokens in a source.

    A prefix is words of its own, whether or not it ends with a space.
    """
    if not isinstance(prefix, str | None):
        raise UserError(f"--prefix must be a string, not {prefix!r:.60}")
    ids = encode(tokenizer.encode_all, prefix, "prefix") if prefix and prefix.strip() else []
    if 2 * len(ids) > length:
        raise UserError(f"--prefix has {len(ids):,} tokens, over half of the {length} that a source may have")
    language, _ = openings(tokenizer)
    return [*language, *ids]
