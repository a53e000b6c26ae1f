"""An HTML page. All but its text stays as it was, byte for byte."""

import html
from html.parser import HTMLParser
from itertools import accumulate, groupby

import regex

from tfm.data.markup.inlines import Inline, Translate, joined, written
from tfm.data.markup.literals import LITERAL, parted
from tfm.data.markup.tags import element_inline, escaped, settled, unescaped
from tfm.errors import UserError

_INSTRUCTION = regex.compile(r"<\?.{0,10000}?\?>", regex.DOTALL)  # as of PHP, which the parser would end at any >


class _Tokens(HTMLParser):
    """Each token's start, and the token with no text yet: it runs up to the next."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self._line_starts = [0, *accumulate(len(line) + 1 for line in page.split("\n"))]
        self.found: list[tuple[int, Inline]] = [(0, Inline("break", ""))]
        self.feed(_INSTRUCTION.sub(lambda match: match[0][:-1].replace(">", " ") + ">", page))
        self.close()

    def _add(self, inline: Inline) -> None:
        line, column = self.getpos()
        self.found.append((self._line_starts[line - 1] + column, inline))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._add(element_inline(tag, is_end=False, is_empty=False))

    def handle_startendtag(self, tag: str, attrs: object) -> None:
        self._add(element_inline(tag, is_end=False, is_empty=True))

    def handle_endtag(self, tag: str) -> None:
        self._add(element_inline(tag, is_end=True, is_empty=False))

    def handle_data(self, data: str) -> None:
        self._add(Inline("text", ""))

    def handle_comment(self, data: str) -> None:
        self._add(Inline("mark", ""))

    def handle_decl(self, decl: str) -> None:
        self._add(Inline("break", ""))

    handle_pi = unknown_decl = handle_decl  # type: ignore[assignment]


def translated(page: str, name: str, translate: Translate) -> str:
    try:
        starts, tokens = zip(*_Tokens(page).found, strict=True)
    except (AssertionError, ValueError) as error:  # an unknown <![ section, or an entity of thousands of digits
        raise UserError(f"cannot read {name} as HTML: {error}") from None
    ends = [*starts[1:], len(page)]
    inlines = [token._replace(text=page[start:end]) for token, start, end in zip(tokens, starts, ends, strict=True)]
    # An element may hold blocks, as a link may. The translator takes its tags for marks where it is cut.
    runs = [list(run) for _, run in groupby(settled(inlines, lone_tags=True), lambda inline: inline.kind == "break")]
    lines = accumulate((written(run).count("\n") for run in runs), initial=1)
    sources = [_as_browsers_read(_with_literals(run)) for run in runs]
    translations = translate(sources, [f"{name}, line {line}," for line in lines][:-1])
    each = zip(runs, sources, translations, strict=True)
    return "".join(written(run) if new == old else written(new, escaped) for run, old, new in each)


def _as_browsers_read(run: list[Inline]) -> list[Inline]:
    """They also know some entities that lack their semicolon, as in `&copy 2020`."""
    return [one._replace(text=html.unescape(one.text)) if one.kind == "text" else one for one in unescaped(run)]


def _with_literals(run: list[Inline]) -> list[Inline]:
    """As code, so that a template's `{% if a > b %}` is never escaped."""
    return [
        part for one in joined(run) for part in (parted(one.text, LITERAL, "code") if one.kind == "text" else [one])
    ]
