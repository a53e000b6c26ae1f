"""A text as the passages that are translated one by one. Each is words, with markup between and around them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import regex

from tfm.data.markup.inlines import WORDLIKE, Inline, joined
from tfm.data.markup.literals import EMOJI, PLACEHOLDER, has_unnamed
from tfm.data.readers.text import MOST_NESTING
from tfm.data.segments import segments
from tfm.data.sentences import SPACED_LETTER, smallest_words
from tfm.errors import UserError

_UNIT = regex.compile("[A-Za-z0-9]{1,3}")  # as in "%dpx"
# Aligning takes memory by the square of a passage. A long one is cut at the end of a sentence, and a longer anywhere.
LONG, LONGEST = 2000, 8000  # characters
CUT = Inline("break", "", "cut")
LINKS = ("a", "label")
NO_BREAK = "\u00a0"


Side = Literal["before", "after", "between"]  # the space that parts two words; or between two spaces


class Word(NamedTuple):
    """A word, a character of a script that has no spaces, or a mark of punctuation; or what is `held`."""

    gap: str  # the space before it
    text: str
    held: tuple[Inline, ...] = ()  # inlines that the translation must have, just so

    @property
    def source(self) -> str:
        return self.held[0].node if self.held and self.held[0].kind == "term" else self.text

    @property
    def target(self) -> str:
        return "".join(inline.text for inline in self.held) or self.text


class Markup(NamedTuple):
    """Around the words from `start` to before `end`. With no `close`, it stands between two words."""

    open: Inline
    close: Inline | None
    start: int
    end: int
    inside: list["Markup"]
    side: Side


class Passage(NamedTuple):
    inlines: list[Inline]  # as it was given
    words: list[Word]
    markup: list[Markup]


def passages_of(inlines: Sequence[Inline]) -> Iterator[Passage | list[Inline]]:
    """And between them, the inlines that stay where they are: breaks, outer spaces, and what has no word."""
    if sum(map(has_unnamed, inlines)) > 1:  # then a tag with one inside it must not move
        inlines = [x._replace(kind="break") if has_unnamed(x) and x.kind not in WORDLIKE else x for x in inlines]
    for is_break, group in groupby(_cut(inlines), lambda inline: inline.kind == "break"):
        whole = joined(group)
        for run in [whole] if is_break else _links_apart(whole):
            if is_break or not any(map(_has_language, run)):
                yield run
                continue
            before, run = _peeled(run, from_end=False)
            after, run = _peeled(run, from_end=True)
            yield from (before, _passage(run), after)


def _has_language(inline: Inline) -> bool:
    return inline.kind == "term" or (inline.kind == "text" and any(map(str.isalpha, inline.text)))


def _cut(inlines: Sequence[Inline]) -> Iterator[Inline]:
    size = 0
    for inline in inlines:
        is_cut = inline.kind == "text" and size + len(inline.text) > LONG
        sentences = segments(inline.text) if is_cut else [inline.text]
        for number, sentence in enumerate(sentences):
            for text in regex.findall(rf"(?s).{{1,{LONG}}}(?:\s|$)|.{{1,{LONG}}}", sentence) if is_cut else [sentence]:
                if size > (LONG if number else LONGEST - LONG):
                    yield CUT
                    size = 0
                yield inline._replace(text=text)
                size = 0 if inline.kind == "break" else size + max(1, len(text))


def _links_apart(run: list[Inline]) -> list[list[Inline]]:
    """Links with no words between them, as in a menu, are a passage each."""
    parts: list[list[Inline]] = [[]]
    depth = 0
    for inline in run:
        if not depth and inline.kind == "text" and regex.search(r"[\p{L}\p{N}]", inline.text):
            return [run]
        parts[-1].append(inline)
        if inline.node in LINKS and inline.kind in ("open", "close"):
            depth += 1 if inline.kind == "open" else -1
            parts += [] if depth else [[]]
    return [part for part in parts if part]


def _peeled(run: list[Inline], from_end: bool) -> tuple[list[Inline], list[Inline]]:
    """What stands before the first word, or after the last; and the rest. A tag that touches the word stays with it."""
    ordered, count = run[::-1] if from_end else run, 0
    while not _has_word(ordered[count]):
        count += 1
    outer, (first, *rest) = ordered[:count], ordered[count:]
    if first.kind == "text":
        text = first.text.rstrip() if from_end else first.text.lstrip()
        space = first.text[len(text) :] if from_end else first.text[: -len(text)]
        outer, first = [*outer, *[Inline("text", space)] * bool(space)], Inline("text", text)
    inner = [first, *rest]
    while outer and outer[-1].kind == ("close" if from_end else "open"):
        inner.insert(0, outer.pop())
    return (outer[::-1], inner[::-1]) if from_end else (outer, inner)


def _has_word(inline: Inline) -> bool:
    return inline.kind in (*WORDLIKE, "text") and not inline.text.isspace() and not EMOJI.fullmatch(inline.text)


def _passage(inlines: list[Inline]) -> Passage:
    """A tag whose partner is in another passage stands between two words, as a mark does."""
    partners, waiting = {}, []
    for place, inline in enumerate(inlines):
        if inline.kind == "open":
            waiting.append(place)
            if len(waiting) > MOST_NESTING:
                raise UserError(f"tags are nested more than {MOST_NESTING} deep; flatten them")
        elif inline.kind == "close" and waiting:
            partners[waiting.pop()] = place

    words: list[Word] = []
    levels: list[list[Markup]] = [[]]
    gap, touches = "", False  # whether the last word ends here, with no markup since
    for place, inline in enumerate(inlines):
        if inline.kind == "text" or inline.kind in WORDLIKE:
            found, trailing = _words(inline)
            for word in found:
                word = word._replace(gap=NO_BREAK if NO_BREAK in gap + word.gap else " " * bool(gap + word.gap))
                if touches and not word.gap and _are_glued(words[-1], word):
                    last = words.pop()
                    word = Word(last.gap, last.text + word.text, (*_as_held(last), *_as_held(word)))
                words.append(word)
                gap, touches = "", True
            gap += trailing
            continue
        touches = False
        if inline.kind == "open" and place and inlines[place - 1].kind == "close":  # they hold two words, not one
            gap += " " * bool(words and SPACED_LETTER.match(words[-1].text[-1:]))
        if inline.kind == "close" and len(levels) > 1:
            levels.pop()
            levels[-1][-1] = levels[-1][-1]._replace(close=inline, end=len(words))
        else:
            has_gap_next = any(one.kind == "text" and one.text[0].isspace() for one in inlines[place + 1 : place + 2])
            side: Side = "before" if not gap else "between" if has_gap_next else "after"
            levels[-1].append(Markup(inline, None, len(words), len(words), [], side))
            if place in partners:
                levels.append(levels[-1][-1].inside)
    return Passage(inlines, words, levels[0])


def words_of(text: str) -> tuple[list[Word], str]:
    """And the space after the last."""
    words, end = [], 0
    for start, stop in smallest_words(text):
        words.append(Word(text[end:start], text[start:stop]))
        end = stop
    return words, text[end:]


def _words(inline: Inline) -> tuple[list[Word], str]:
    return words_of(inline.text) if inline.kind == "text" else ([Word("", inline.text, (inline,))], "")


def _are_glued(first: Word, second: Word) -> bool:
    """Literals that touch are one word to the model. So are a literal and a number, or a placeholder and its unit."""
    if any(inline.kind == "term" for inline in (*first.held[-1:], *second.held[:1])):
        return False
    if first.held and not second.held and (PLACEHOLDER.fullmatch(first.held[-1].text) or first.held[-1].node == "sub"):
        return bool(_UNIT.fullmatch(second.text))
    if second.held and not first.held and second.held[0].node in ("sub", "sup") and len(first.text) < 3:
        return first.text.isalnum()
    return bool(first.held or second.held) and all(word.held or word.text.isdigit() for word in (first, second))


def _as_held(word: Word) -> tuple[Inline, ...]:
    return word.held or (Inline("literal", word.text),)
