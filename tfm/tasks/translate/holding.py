"""Finds what a translation must hold just so: literals, a glossary's terms, and words that the model cannot spell."""

import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache

import regex

from tfm.data.markup.inlines import WORDLIKE, Inline, joined
from tfm.data.markup.literals import parted
from tfm.data.markup.tags import TAG_OR_LITERAL
from tfm.data.readers.glossary import Glossary
from tfm.data.sentences import UNSPACED, UNSPACED_LETTER, smallest_words
from tfm.data.tokenizers.protocol import TranslatorTokenizer

# Punctuation is language, so a model that lacks a mark of it has to do without.
_PUNCTUATION = regex.compile(r"""[.,;:!?'"()\p{Pi}\p{Pf}\p{Pd}\p{Z}\p{C}\p{STerm}…¿¡„‚\u3000-\u303f\uff00-\uff65]""")
_NOTATIONS = ("<super>", "<sub>", "<fraction>", "<circle>", "<font>", "<square>")  # that normalising would lose
UNSPELLABLE = "unspellable"  # the node of such a literal


class Spelling:
    """Which characters a vocabulary cannot spell."""

    def __init__(self, tokenizer: TranslatorTokenizer) -> None:
        self._tokenizer = tokenizer
        self._unknown, self._bytes = (set(tokenizer.ids_of(kind)) for kind in ("unknown", "byte"))
        self.lacks = cache(self._lacks)

    def lacks_any(self, text: str) -> bool:
        return any(map(self.lacks, set(text)))

    def _lacks(self, character: str) -> bool:
        """Bytes count as no spelling, since training never saw them; but such a character of Chinese is language."""
        if _PUNCTUATION.match(character):
            return False
        ids = self._tokenizer.encode(character)
        is_unspaced = UNSPACED.match(character) or UNSPACED_LETTER.match(character)
        if not self._unknown.isdisjoint(ids) or (not self._bytes.isdisjoint(ids) and not is_unspaced):
            return True
        is_notation = unicodedata.decomposition(character).startswith(_NOTATIONS)
        return is_notation and character not in "".join(self._tokenizer.pieces(ids))


def with_held(inlines: Iterable[Inline], spelling: Spelling, glossary: Glossary | None) -> list[Inline]:
    """The literals, terms and unspellable words of its text become inlines of their own."""

    def terms(text: str) -> Iterator[Inline]:
        end = 0
        for start, stop, translation in glossary.terms_in(text) if glossary else ():
            term = Inline("term", translation, text[start:stop]) if translation else Inline("literal", text[start:stop])
            yield from (Inline("text", text[end:start]), term)
            end = stop
        yield Inline("text", text[end:])

    def unspellable(text: str) -> Iterator[Inline]:
        end = 0
        for start, stop in smallest_words(text) if spelling.lacks_any(text) else ():
            if spelling.lacks_any(text[start:stop]):
                yield from (Inline("text", text[end:start]), Inline("literal", text[start:stop], UNSPELLABLE))
                end = stop
        yield Inline("text", text[end:])

    def as_term(inline: Inline) -> Inline:
        """A literal, such as "Node.js", may be a term too."""
        parts = joined(terms(inline.text)) if glossary and inline.kind in WORDLIKE else []
        return parts[0] if [part.kind for part in parts] == ["term"] else inline

    found = joined(inlines)
    for split in lambda text: parted(text, TAG_OR_LITERAL, "literal"), terms, unspellable:
        found = [part for one in found for part in (split(one.text) if one.kind == "text" else [one])]
    return joined(one if one.kind == "term" else as_term(one) for one in found)
