"""The parts that a translator takes a line in: its sentences, or as much of it as fits."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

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


class Parts(NamedTuple):
    """Of one line."""

    ids: list[list[int]]  # of each source, with the prefix and </s>. A blank line has none
    were_too_long: bool


class Segmenter(NamedTuple):
    tokenizer: TranslatorTokenizer
    limits: Limits

    @property
    def is_told_its_task(self) -> bool:
        return isinstance(self.tokenizer, TranslatorPipeline)

    def __call__(self, lines: Sequence[str], segment: Segmenting = "auto", prefix: str | None = None) -> list[Parts]:
        """Without a `prefix`, each source gets the model's own."""
        if segment not in get_args(Segmenting):
            raise UserError(f"--segment must be auto, sentences or none, not {segment!r}")
        opening = self.opening(prefix)
        prefix = self.limits.prefix if prefix is None else prefix
        return [self._parts(line.strip(), segment, prefix, opening) for line in lines]

    def opening(self, given: str | None) -> list[int]:
        """The ids of the `given` prefix, or else of the model's own."""
        prefix = self.limits.prefix if given is None else given
        if prefix is None:
            warn(
                "this model is told its task by a prefix, such as --prefix 'translate English to German:'; "
                "if the lines have theirs already, give --prefix ''"
            )
        return prefix_ids(self.tokenizer, prefix, self.limits.longest_source)

    def _parts(self, line: str, segment: Segmenting, prefix: str | None, opening: list[int]) -> Parts:
        instruction, line = self._split_instruction(line, self.limits.longest_source - len(opening))
        singly = self._takes_sentences(prefix, instruction) if segment == "auto" else segment == "sentences"
        if instruction:
            opening = [*opening, *self.tokenizer.encode(instruction)]
        texts = [text.strip() for text in (segments(line) if singly else [line]) if text]
        parts = [self._fitted(text, self.limits.longest_source - len(opening), singly) for text in texts]
        sources = [[*opening, *ids, self.tokenizer.end_id] for some in parts for ids in some]
        return Parts(sources, any(len(some) > 1 for some in parts))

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
