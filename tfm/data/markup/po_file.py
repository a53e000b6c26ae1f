"""A gettext catalogue. An entry that has no translation gets one, marked as fuzzy."""

import gettext
from itertools import chain
from typing import Any

import polib
import regex

from tfm.data.markup.inlines import Inline, Translate, written
from tfm.data.markup.literals import PLACEHOLDER, parted
from tfm.data.markup.tags import TaggedLine, escaped
from tfm.data.readers.memories import parse_catalogue
from tfm.errors import UserError

# Where a flag says that a string is a format, every % starts a directive.
_DIRECTIVE = regex.compile(
    r"%(?:\d+\$|\([^()]*\))?[-+ #0'I]*(?:\d+|\*(?:\d+\$)?)?(?:\.(?:\d+|\*(?:\d+\$)?)?)?"
    r"(?:<PRI\w+>|(?:hh|ll|[hljztLq])?[a-zA-Z%@])"
)
_PRINTF_FLAG = regex.compile(r"(c|objc|python|php|perl|awk|ruby|lua|tcl|javascript|java-printf|go)-format")
_BRACE_FLAG = regex.compile(r"(python-brace|csharp|c\+\+|rust)-format")
# Doubled, a brace stands for itself. Unless it is around a name, it travels as a code point that text never has.
_BRACES = regex.compile(r"\{\{[^{}]{0,500}\}\}|(\{\{|\}\})|\{(?:[^{}]|\{[^{}]{0,500}+\}){0,500}+\}")
_STAND_INS = {"{{": "\ufdd2", "}}": "\ufdd3"}
_STAND_IN, _DOUBLES = regex.compile("[\ufdd2\ufdd3]"), {ord(one): double for double, one in _STAND_INS.items()}
# polib would double the backslash of these escapes, so it travels as a code point that Unicode keeps out of text.
_HIDDEN, _RARE = "\ufdd1", "a|[0-7]{1,3}|x[0-9a-fA-F]+"
_ESCAPE, _HIDDEN_ESCAPE = regex.compile(rf"\\\\|\\({_RARE})"), regex.compile(rf"{_HIDDEN}(?:{_RARE})(?:\[[\d;]*m)?")
COUNTS = 200  # that are tried on the rule of plurals


def translated(text: str, name: str, translate: Translate) -> str:
    catalogue = parse_catalogue(_ESCAPE.sub(lambda match: _HIDDEN + match[1] if match[1] else match[0], text), name)
    waiting = [e for e in catalogue if not e.obsolete and not e.msgstr and not any(e.msgstr_plural.values())]
    messages = [(entry, _Message(text, entry.flags)) for entry in waiting for text in (entry.msgid, entry.msgid_plural)]
    places = [f"{name}, line {max(1, entry.linenum)}," for entry, _ in messages]
    found = translate([message.inlines for _, message in messages], places)
    texts = [message.write(inlines) for (_, message), inlines in zip(messages, found, strict=True)]
    forms = _plural_forms(catalogue, name) if any(entry.msgid_plural for entry in waiting) else []
    for entry, singular, plural in zip(waiting, texts[::2], texts[1::2], strict=True):
        if entry.msgid_plural:
            is_alike = PLACEHOLDER.findall(entry.msgid) == PLACEHOLDER.findall(entry.msgid_plural)
            for number, counts in enumerate(forms):
                takes_singular = 1 in counts and len(forms) > 1 and (is_alike or max(counts) == 1)
                entry.msgstr_plural[number] = singular if takes_singular else plural
            entry.msgstr_plural = {number: entry.msgstr_plural[number] for number in range(len(forms))}
        else:
            entry.msgstr = singular
        entry.fuzzy = True
    catalogue.metadata["Content-Type"] = "text/plain; charset=UTF-8"
    return str(catalogue).replace(_HIDDEN, "\\")


class _Message:
    def __init__(self, text: str, flags: list[str]) -> None:
        self._is_printf = any(map(_PRINTF_FLAG.fullmatch, flags))
        self._has_braces = any(map(_BRACE_FLAG.fullmatch, flags))
        if self._has_braces:
            text = _BRACES.sub(lambda match: _STAND_INS.get(match[1], match[0]), text)
        line = TaggedLine(text)
        self._is_markup, self.inlines = line.is_markup, line.inlines
        for code in [_HIDDEN_ESCAPE, _STAND_IN] + [_DIRECTIVE] * self._is_printf:
            parts = (parted(one.text, code, "code") if one.kind == "text" else [one] for one in self.inlines)
            self.inlines = list(chain.from_iterable(parts))

    def write(self, translation: list[Inline]) -> str:
        """No sign that the model wrote may become a directive."""
        if translation != self.inlines:
            translation = [
                one._replace(text=self._doubled(one.text)) if one.kind in ("text", "term") else one
                for one in translation
            ]
        return written(translation, escaped if self._is_markup else str).translate(_DOUBLES)

    def _doubled(self, text: str) -> str:
        for sign in "%" * self._is_printf + "{}" * self._has_braces:
            text = text.replace(sign, sign * 2)
        return text


def _plural_forms(catalogue: polib.POFile, name: str) -> list[set[int]]:
    """The counts that each form is for. A template, which has no rule yet, gets English's."""
    header = catalogue.metadata.get("Plural-Forms", "")
    rule: Any = regex.search(r"nplurals\s*=\s*([1-9]\d?)\s*;\s*plural\s*=([^;]+)", header)
    if not rule:
        return [{1}, set(range(COUNTS)) - {1}]
    try:
        form_of = gettext.c2py(rule[2])
        return [{count for count in range(COUNTS) if form_of(count) == form} for form in range(int(rule[1]))]
    except (ValueError, ZeroDivisionError) as error:
        raise UserError(f"{name} has a Plural-Forms header that cannot be followed: {error}") from None
