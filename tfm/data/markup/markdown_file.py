"""CommonMark, with GitHub's tables. The text of each paragraph, heading and cell is replaced where it stands."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from tfm.data.markup import html_file
from tfm.data.markup.inlines import PLAIN, Inline, Translate
from tfm.data.markup.literals import parted
from tfm.data.markup.tags import settled, tag_inline
from tfm.errors import UserError

_FRONT_MATTER = regex.compile(r"(---|\+\+\+) *\n(?=\S).*?\n\1 *(\n|\Z)", regex.DOTALL)
# What other dialects add: a task's box, an alert, a footnote's definition or a heading's id; and what stands for words.
_OPENING = regex.compile(r"^(?:\[[ xX]\]|\[![A-Z]+\]|\[\^[\w-]+\]:|(?:!!!|:::) ?\w*)|\{#[\w-]+\}$")
_DIALECT = regex.compile(r"\[\^[\w-]+\]|\[\[[^\[\]]+\]\]")
_FORMULA = regex.compile(r"\$\$[^$`]{1,2000}\$\$|\$(?=[^\s\d])[^$`\n]{1,200}(?<=[^\s\\])\$(?![A-Za-z0-9{(])")
_SPECIAL = regex.compile(r"[\\`*_\[\]<&~$]|!$")
_STARTS_A_BLOCK = regex.compile(r"(?m)^(?:\d{1,9}\K(?=[.)](?:\s|$))|(?=#+(?:\s|$)|[-+*](?:\s|$)|[>|]|[-=]+$|~~~|```))")
_ELEMENTS = {"*": "em", "_": "em", "**": "strong", "__": "strong", "~~": "s"}
SOFT_BREAK = Inline("mark", "\n")


class _Parser(MarkdownIt):
    """It leaves addresses as they were written."""

    def __init__(self) -> None:
        super().__init__("commonmark", {"store_labels": True})
        self.enable(["table", "strikethrough"])
        self.inline.ruler.before("escape", "formula", _formula)

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


def _formula(state: StateInline, silent: bool) -> bool:
    """A rule of the parser, so that TeX keeps its backslashes, and its stars are no emphasis."""
    if not (match := _FORMULA.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("formula", "", 0).content = match[0]
    state.pos = match.end()
    return True


class _Place(NamedTuple):
    """Of a token's content in the file."""

    start: int
    end: int
    indent: str  # before each of its later lines
    is_cell: bool
    line: int


def translated(text: str, name: str, translate: Translate) -> str:
    front = match[0] if (match := _FRONT_MATTER.match(text)) else ""
    body, parser, env = text[len(front) :], _Parser(), dict[str, Any]()
    found = list(_located(parser.parse(body, env), body, name))
    texts = [(token, place) for token, place in found if token.type == "inline"]
    sources = [_inlines(token.children or []) for token, _ in texts]
    skipped = front.count("\n")
    translations = iter(translate(sources, [f"{name}, line {skipped + place.line}," for _, place in texts]))
    originals = iter(sources)

    parts, end = [front], 0
    for token, place in found:
        if token.type == "html_block":
            new = html_file.translated(token.content.strip(), f"{name}'s HTML", translate)
        elif (inlines := next(translations)) != next(originals):
            new = _rendered(inlines, parser, env).strip()
        else:
            continue
        new = new.replace("|", "\\|") if place.is_cell else new.replace("\n", "\n" + place.indent)
        parts += [body[end : place.start], new]
        end = place.end
    return "".join([*parts, body[end:]])


def _located(tokens: Sequence[Token], body: str, name: str) -> Iterator[tuple[Token, _Place]]:
    """The parser gives a token's lines, and each line of its content is the last such text in its own."""
    lines = body.split("\n")
    starts = [0]
    for line in lines:
        starts.append(starts[-1] + len(line) + 1)
    end = 0
    for number, token in enumerate(tokens):
        if token.type not in ("inline", "html_block") or not token.map or token.content.strip()[:2] in ("", "$$"):
            continue
        first, is_cell = token.map[0], tokens[number - 1].type in ("th_open", "td_open")
        rows = [row.strip() for row in token.content.strip().split("\n")]
        last = first + len(rows) - 1
        if is_cell:
            cell = token.content.replace("|", "\\|")
            start = body.find(cell, max(end, starts[first]), starts[first + 1])
            end, indent = start + len(cell), ""
        else:
            start = body.rfind(rows[0], starts[first], starts[first + 1])
            end = body.rfind(rows[-1], starts[last], starts[last + 1]) + len(rows[-1])
            indent = _indent(token, lines[first : first + 2], rows)
        if start < 0 or end < start:
            raise UserError(f"{name}, line {first + 1}, has Markdown whose text cannot be found again; simplify it")
        yield token, _Place(start, end, indent, is_cell, first + 1)


def _indent(token: Token, lines: Sequence[str], rows: Sequence[str]) -> str:
    """What its containers put before each line but the first. A line of HTML keeps its own spaces."""
    own = token.content.strip().split("\n")[1:2] if token.type == "html_block" else rows[1:2]
    if own and own[0].strip():
        return lines[1][: lines[1].rfind(own[0])]
    return regex.sub(r"[^>\t]", " ", lines[0][: lines[0].rfind(rows[0])])


def _inlines(children: Sequence[Token]) -> list[Inline]:
    inlines: list[Inline] = []
    ends: list[Inline] = []  # of the links that are open
    for token in children:
        if token.type == "text":
            for part in parted(token.content, _OPENING, "break"):
                inlines += parted(part.text, _DIALECT, "code") if part.kind == "text" else [part]
        elif token.type == "formula":
            inlines.append(Inline("code", token.content))
        elif token.type == "softbreak":
            inlines += [Inline("text", " "), SOFT_BREAK]
        elif token.type == "hardbreak":
            inlines.append(Inline("break", "  \n"))
        elif token.type == "code_inline":
            content = token.content
            space = " " * (
                content[0] == "`" or content[-1] == "`" or (content[0] == content[-1] == " " != content[1:2])
            )
            inlines.append(Inline("code", token.markup + space + content + space + token.markup))
        elif token.type == "image":
            inlines.append(Inline("mark", f"![{token.content}]{_destination(token, 'src')}"))
        elif token.type == "html_inline":
            inlines.append(tag_inline(token.content))
        elif token.markup == "autolink":
            inlines.append(Inline("open", "<", "code") if token.nesting > 0 else Inline("close", ">", "code"))
        elif token.type == "link_open":
            is_footnote = token.meta.get("label", "").startswith("^")
            inlines.append(Inline("open", "[", "code" if is_footnote else "a"))
            ends.append(inlines[-1]._replace(kind="close", text="]" + _destination(token, "href") * (not is_footnote)))
        elif token.type == "link_close":
            inlines.append(ends.pop())
        else:
            inlines.append(Inline("open" if token.nesting > 0 else "close", token.markup, token.markup))
    return settled(inlines, lone_tags=False)


def _destination(token: Token, attribute: str) -> str:
    if label := token.meta.get("label"):
        return f"[{label.lower()}]"
    address, title = str(token.attrs[attribute]), str(token.attrs.get("title", ""))
    if regex.search(r"[\s()<>\\]", address):
        address = "<" + regex.sub(r"[<>\\]", r"\\\g<0>", address) + ">"
    title = regex.sub(r'["\\]', r"\\\g<0>", title)
    return f'({address} "{title}")' if title else f"({address})"


def _rendered(inlines: list[Inline], parser: _Parser, env: dict[str, Any]) -> str:
    """In the plainest way that the parser reads back as these inlines.

    Emphasis may not work beside punctuation or inside a word, so HTML's elements are the last resort.
    """

    def escape(text: str) -> str:
        return _SPECIAL.sub(r"\\\g<0>", text)

    for plain in str, escape:
        text = _written(inlines, plain)
        if _outline(_inlines(parser.parseInline(text, env)[0].children or [])) == _outline(inlines):
            return text
    return _written(list(map(_as_element, inlines)), escape)


def _written(inlines: list[Inline], escape: Callable[[str], str]) -> str:
    """A line is wrapped where the source's was, if there is a space to wrap at."""
    text = ""
    for inline in inlines:
        if inline == SOFT_BREAK:
            text = text[:-1] + "\n" if text.endswith(" ") else text
        else:
            text += escape(inline.text) if inline.kind in PLAIN else inline.text
    return _STARTS_A_BLOCK.sub(r"\\", text)


def _outline(inlines: list[Inline]) -> str:
    marked = (one.text if one.kind in PLAIN else f"\0{one.text}\0" for one in inlines if one != SOFT_BREAK)
    return "".join("".join(marked).split())


def _as_element(inline: Inline) -> Inline:
    if inline.kind not in ("open", "close") or inline.text not in _ELEMENTS:
        return inline
    return inline._replace(text=f"<{'/' * (inline.kind == 'close')}{_ELEMENTS[inline.text]}>")
