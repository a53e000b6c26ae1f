"""A line with tags in it, as inlines. It may be any fragment of HTML or XML."""

import html
from collections import Counter
from collections.abc import Sequence
from functools import partial

import regex

from tfm.data.markup.inlines import Inline, lines_apart, nested, written
from tfm.data.markup.literals import LITERAL, parted

_VALUE = r"""'[^']{0,2000}+'|"[^"]{0,2000}+"|\{[^{}]{0,2000}+\}|[^\s"'<>]+(?<!/)"""
_ATTRIBUTES = rf"(?:\s+[\w:.@#-]++(?:\s*=\s*(?:{_VALUE}))?)*+"
TAG = regex.compile(
    rf"<(?P<end>/)?(?P<name>[A-Za-z][\w:.-]*+|\d{{1,2}}){_ATTRIBUTES}\s*(?P<empty>/)?>|<!--.{{0,2000}}?-->"
)
ENTITY = regex.compile(r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z]\w{1,30});")
_CODE_NAMES = "code kbd samp tt var pre script style textarea math svg sub sup"
_BLOCK_NAMES = """
    address article aside blockquote body br button caption dd details dialog div dl dt fieldset figcaption figure
    footer form h1 h2 h3 h4 h5 h6 head header hr html legend li link main meta nav noscript ol optgroup option p pre
    script section select style summary table tbody td template textarea tfoot th thead title tr ul
"""
_VOID_NAMES = "area base br col embed hr img input link meta source track wbr"
# HTML's elements that hold no language, those that part one passage from the next, and those that hold nothing.
CODE_ELEMENTS, BLOCKS, VOID = (frozenset(names.split()) for names in (_CODE_NAMES, _BLOCK_NAMES, _VOID_NAMES))
_UNTRANSLATED = regex.compile(r"""\stranslate\s*=\s*["']?no\b|\sclass\s*=\s*["'][^"']*\bnotranslate\b""", regex.I)
TAG_OR_LITERAL = regex.compile(f"{TAG.pattern}|{LITERAL.pattern}")
escaped = partial(html.escape, quote=False)


def has_markup(line: str) -> bool:
    return bool(("<" in line and TAG.search(line)) or ("&" in line and ENTITY.search(line)))


def tag_inline(text: str) -> Inline:
    """Of a tag or a comment."""
    tag = TAG.fullmatch(text)
    if not tag or not tag["name"]:
        return Inline("mark", text)
    return element_inline(tag["name"].lower(), bool(tag["end"]), bool(tag["empty"]))._replace(text=text)


def raw_inlines(text: str) -> list[Inline]:
    """Its tags, which are not yet paired; its literals, as code; and the text between, which is still escaped."""
    parts = parted(text, TAG_OR_LITERAL, "code")
    return [tag_inline(one.text) if one.kind == "code" and TAG.fullmatch(one.text) else one for one in parts]


def element_inline(name: str, is_end: bool, is_empty: bool) -> Inline:
    """With no text yet."""
    if is_empty or name in VOID:
        return Inline("break" if name in BLOCKS else "mark", "")
    return Inline("close" if is_end else "open", "", name)


def settled(inlines: Sequence[Inline], lone_tags: bool) -> list[Inline]:
    """With its tags paired, code and what is marked as not to be translated as one inline each, and blocks as breaks.

    With `lone_tags`, one with no partner is markup all the same. Otherwise it stands for a word, as in "open <file>".
    """
    found: list[Inline] = []
    kept: list[str] = []
    depth = 0
    for inline in nested(inlines, "mark" if lone_tags else "code"):
        is_untranslated = inline.node in CODE_ELEMENTS or _UNTRANSLATED.search(inline.text)
        if depth or (inline.kind == "open" and is_untranslated):
            kept.append(inline.text)
            depth += (inline.kind == "open") - (inline.kind == "close")
            if depth:
                continue
            inline, kept = Inline("code", "".join(kept), inline.node), []
        is_block = inline.node in BLOCKS and (lone_tags or inline.kind != "code" or inline.node in ("p", "li", "pre"))
        found.append(inline._replace(kind="break") if is_block else inline)
    return found


def unescaped(inlines: Sequence[Inline]) -> list[Inline]:
    """An entity that HTML lacks stands for a word."""
    found = []
    for inline in inlines:
        for part in parted(inline.text, ENTITY, "code") if inline.kind == "text" else [inline]:
            is_known = inline.kind == "text" and part.kind == "code" and ";" not in html.unescape(part.text)
            found.append(Inline("text", html.unescape(part.text)) if is_known else part)
    return found


class TaggedLine:
    """If it has any tag in earnest or any entity, it is markup, and the text of its translation is escaped."""

    def __init__(self, line: str) -> None:
        inlines = raw_inlines(line)
        has_tags = any(inline.kind in ("close", "mark", "break") for inline in inlines)
        self.is_markup = has_tags or any(one.kind == "text" and ENTITY.search(one.text) for one in inlines)
        inlines = unescaped(settled(inlines, lone_tags=False))
        self.inlines = [part for one in inlines for part in (lines_apart(one.text) if one.kind == "text" else [one])]

    def write(self, translation: Sequence[Inline]) -> str:
        return written(translation, escaped if self.is_markup else str)


def keeps_markup(source: str, translation: str) -> bool | None:
    """Whether it has each tag and literal as often as its source does, and as many pairs. None if there are none."""

    def counted(line: str) -> tuple[Counter[str], int]:
        found = Counter(match[0] for match in TAG_OR_LITERAL.finditer(line))
        return found, sum(inline.kind == "open" for inline in TaggedLine(line).inlines)

    (wanted, pairs), (found, found_pairs) = counted(source), counted(translation)
    return (pairs == found_pairs and all(found[text] == count for text, count in wanted.items())) if wanted else None


def without_markup(line: str) -> str:
    """Its language alone. A literal or a break leaves a space."""
    inlines = TaggedLine(line).inlines
    return "".join(one.text if one.kind == "text" else " " * (one.kind in ("code", "break")) for one in inlines)
