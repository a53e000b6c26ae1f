"""A text as a list of inlines, which is how lines and every format of file reach a translator."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

Kind = Literal[
    "text",  # language
    "literal",  # text that stays as it is, such as a placeholder or an address
    "term",  # the translation that a glossary gives. Its `node` is the words of the source
    "code",  # markup that stands for a word, such as a code span
    "open",  # with the next "close" at its depth, markup around some words
    "close",
    "mark",  # markup between two words
    "break",  # markup or space that no sentence runs across
]
PLAIN: tuple[Kind, ...] = ("text", "literal", "term")  # which a format escapes as it writes them
WORDLIKE: tuple[Kind, ...] = ("literal", "term", "code")


class Inline(NamedTuple):
    kind: Kind
    text: str
    node: Any = None  # of a tag, what it shares with its partner, such as its name


# Gives each text's translation, which has all of its inlines but those of the kind "text". It also gets their places.
Translate = Callable[[list[list[Inline]], list[str]], list[list[Inline]]]


def written(inlines: Sequence[Inline], escape: Callable[[str], str] = str) -> str:
    return "".join(escape(inline.text) if inline.kind in PLAIN else inline.text for inline in inlines)


def joined(inlines: Iterable[Inline]) -> list[Inline]:
    """With each run of text as one inline."""
    found: list[Inline] = []
    for is_text, run in groupby(inlines, lambda inline: inline.kind == "text"):
        some = list(run)
        found += [Inline("text", "".join(inline.text for inline in some))] if is_text else some
    return [inline for inline in found if inline.text or inline.kind != "text"]


def nested(inlines: Sequence[Inline], lone: Kind) -> list[Inline]:
    """An "open" and a "close" pair up if their nodes are equal, and they cross no pair. The rest become `lone`."""
    waiting: list[int] = []
    depths: dict[Any, list[int]] = {}  # in `waiting`, of each node
    paired = set()
    for place, inline in enumerate(inlines):
        if inline.kind == "open":
            depths.setdefault(inline.node, []).append(len(waiting))
            waiting.append(place)
        elif inline.kind == "close" and depths.get(inline.node):
            depth = depths[inline.node][-1]
            paired |= {waiting[depth], place}
            while len(waiting) > depth:
                depths[inlines[waiting.pop()].node].pop()
    is_lone = (inline.kind in ("open", "close") and place not in paired for place, inline in enumerate(inlines))
    return [inline._replace(kind=lone) if alone else inline for inline, alone in zip(inlines, is_lone, strict=True)]


def lines_apart(text: str) -> list[Inline]:
    """Each line of it is translated by itself, and so is each cell between tabs."""
    inlines = []
    for line in text.split("\n"):
        for cell in line.split("\t"):
            inlines += [Inline("text", cell), Inline("break", "\t")]
        inlines[-1] = Inline("break", "\n")
    return inlines[:-1]
