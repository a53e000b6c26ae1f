"""Prose that was wrapped at a fixed width, as in Project Gutenberg's books and in e-mail, back in its paragraphs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import median_high

from tfm.data.chunks import chunked_by_size
from tfm.data.sentences import LONGEST_MEAN_WORD, UNSPACED, UNSPACED_LETTER, cut_sentences, ends_sentence

Line = str | None  # with no spaces at its end. A blank one, or None, parts paragraphs
STRETCH = 2**16  # characters that are judged together, since the books in one file may differ
SAMPLE = 100  # of a stretch's line breaks
ENDING = 20  # characters that show whether a line ends a sentence
NARROWEST, WIDEST = 12, 200
SHORT, LONG = 0.9, 1.2  # times the usual width
_UNSPACED = re.compile(f"{UNSPACED.pattern}|{UNSPACED_LETTER.pattern}")
_FIRST_WORD = re.compile(rf"\s*((?:(?!{_UNSPACED.pattern})\S)+|\S)")
_HYPHEN = re.compile(r"\w-\w")
_LATIN_LETTERS = re.compile("[A-Za-z]{2}")


def unwrapped(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines of wrapped paragraphs are joined, and all others are given as they are."""
    before: list[Line] = []
    paragraph: list[str] = []
    for stretch in chunked_by_size(lines, lambda line: len(line or "") + 1, STRETCH):
        width = _width(before + stretch)
        before = stretch[-SAMPLE:]  # the last stretch may be too short to be judged alone
        if not width and not paragraph:
            yield from stretch
            continue
        for line in stretch:
            if paragraph and not (line and width and _goes_on(paragraph[-1], line, width)):
                yield _joined(paragraph)
                paragraph = []
            if line and width:
                paragraph.append(line)
            else:
                yield line
    if paragraph:
        yield _joined(paragraph)


def _width(lines: Sequence[Line]) -> int | None:
    """That of a usual full line, if the lines break inside their sentences, where the next word had no room.

    Verse is as even, but breaks after a mark or before a capital. Titles and transcripts have few sentences' ends.
    """
    breaks = [(line, following) for line, following in pairwise(lines) if line and following]
    breaks = breaks[:: len(breaks) // SAMPLE + 1]
    inside = [(line, following) for line, following in breaks if not _is_natural(line, following)]
    if len(inside) < max(2, len(breaks) / 4):
        return None
    width = median_high(len(line) for line, _ in inside)
    full = sum(_is_full(line, following, width) for line, following in inside)
    abrupt = sum(_is_abrupt(line, following) for line, following in inside)
    if not NARROWEST <= width <= WIDEST or full < 0.7 * len(inside) or abrupt < len(inside) / 3:
        return None
    filled = [line for line in lines if line]
    if 2 * sum(len(line) for line in filled if len(line) > LONG * width) > sum(map(len, filled)):
        return None
    sentences = cut_sentences(" ".join(filled) + " ")
    return width if 8 * sum(map(ends_sentence, sentences)) >= len(filled) else None


def _is_natural(line: str, following: str) -> bool:
    """Whether the writer may well have broken the line here."""
    return ends_sentence(line[-ENDING:]) or (not _is_in_word(line[-1]) and _first_word(following).istitle())


def _is_abrupt(line: str, following: str) -> bool:
    word = _first_word(following)
    return _is_in_word(line[-1]) and word[:1].isalpha() and not word.istitle()


def _is_in_word(character: str) -> bool:
    return character.isalnum() or bool(UNSPACED_LETTER.match(character))


def _first_word(line: str) -> str:
    match = _FIRST_WORD.match(line)
    return match[1] if match else ""


def _is_full(line: str, following: str, width: int) -> bool:
    return len(line) <= LONG * width and len(line) + 1 + len(_first_word(following)) >= SHORT * width


def _goes_on(line: str, following: str, width: int) -> bool:
    """A heading or a paragraph's last line stops short of the margin, and an indented line may start a paragraph."""
    if ends_sentence(line[-ENDING:]):
        return _is_full(line, following, width) and not following[0].isspace()
    return len(line) >= SHORT * width or _is_full(line, following, width) or _first_word(following).islower()


def _joined(lines: list[str]) -> str:
    """With spaces, but not after a hyphen, nor in a script that is written without them."""
    lines = [line.strip() for line in lines]
    text = " ".join(lines)
    letters = 0 if text.isascii() else len(_UNSPACED.findall(text))
    unspaced = letters > LONGEST_MEAN_WORD * (len(text.split()) - len(lines))
    parts, longest = lines[:1], max(map(len, lines))
    for line, following in pairwise(lines):
        at_hyphen = _HYPHEN.fullmatch(line[-2:] + following[0])
        between_latin_words = len(line) < longest and _LATIN_LETTERS.fullmatch(line[-1] + following[0])
        parts += [following] if at_hyphen or (unspaced and not between_latin_words) else [" ", following]
    return "".join(parts)
