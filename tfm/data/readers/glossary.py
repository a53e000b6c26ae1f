"""A glossary: terms of the source language, each with the translation that it must get."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tfm.data.readers.columns import Sheet, describe_columns, find_header
from tfm.data.readers.files import USUAL, Format, is_path
from tfm.data.readers.languages import CODES, columns_of, language_of
from tfm.data.readers.records import is_in_memory
from tfm.data.readers.tables import Row, Table
from tfm.data.sentences import smallest_words
from tfm.errors import UserError
from tfm.runtime.console import counted

_SOURCE = re.compile(r"(source|src|original)([ _-]?(term|text))?|terms?|words?|原文|术语")
_TARGET = re.compile(r"(target|tgt|trg|translation)([ _-]?(term|text))?|译文|翻译")


class Term(NamedTuple):
    start: int
    end: int
    translation: str | None  # None if it stays as it is


class Glossary:
    """A term in lower case matches in any case, and any other only as it is written. Only whole words match."""

    def __init__(self, entries: Iterable[tuple[str, str, str]]) -> None:
        """Each is a term, its translation or nothing, and its place."""
        self._translations: dict[tuple[str, ...], str | None] = {}
        self._lengths: dict[str, set[int]] = defaultdict(set)  # in words, of the terms that start with each word
        for term, translation, place in entries:
            words = tuple(term[start:end] for start, end in smallest_words(term))
            if not words:
                raise UserError(f"{place} has no term in its first column")
            wanted = " ".join(translation.split()) if translation and translation != term else None
            if self._translations.setdefault(words, wanted) != wanted:
                raise UserError(f"{place} gives {term!r} a second translation; keep one")
            self._lengths[words[0].lower()].add(len(words))

    @classmethod
    def of(cls, given: Any, format: Format = USUAL, languages: Sequence[str] | None = None) -> "Glossary":
        """From a table, a dict from term to translation, or a list of terms and pairs."""
        if isinstance(given, Glossary):
            return given
        is_dict = isinstance(given, Mapping) and all(isinstance(value, str | None) for value in given.values())
        if not is_dict and (is_path(given) or is_in_memory(given)):
            return cls(_read_table(given, format, languages))
        return cls(_read_items(given.items() if is_dict else given))

    def terms_in(self, text: str) -> Iterator[Term]:
        """The longest that starts at each word, from the left."""
        spans = smallest_words(text)
        words, first = [text[start:end] for start, end in spans], 0
        while first < len(words):
            size = 1
            for length in sorted(self._lengths.get(words[first].lower(), ()), reverse=True):
                exact = tuple(words[first : first + length])
                keys = [key for key in (exact, tuple(map(str.lower, exact))) if key in self._translations]
                if keys:
                    size = len(exact)
                    yield Term(spans[first][0], spans[first + size - 1][1], self._translations[keys[0]])
                    break
            first += size


def _read_items(items: Any) -> Iterator[tuple[str, str, str]]:
    for number, item in enumerate(items if isinstance(items, Iterable) else [items], 1):
        pair = (item, None) if isinstance(item, str) else item
        if not (isinstance(pair, list | tuple) and len(pair) == 2 and all(isinstance(x, str | None) for x in pair)):
            raise UserError(
                f"entry {number} of the glossary is not a term, or a term and its translation: {item!r:.60}"
            )
        yield (pair[0] or "").strip(), (pair[1] or "").strip(), f"entry {number} of the glossary"


def _read_table(data: Any, format: Format, languages: Sequence[str] | None) -> Iterator[tuple[str, str, str]]:
    table = Table(data, format, lone_column=True)
    rows = table.filled_rows()
    width = max(len(row.cells) for row in rows)

    def is_header(row: Row) -> bool:
        known = [bool(_SOURCE.fullmatch(x) or _TARGET.fullmatch(x) or language_of(x) in CODES) for x in row.names]
        return sum(known) > 1 or (width == 1 and row is rows[0] and row.names[0] in ("term", "terms", "source", "术语"))

    sheet = Sheet.parted(table, rows, find_header(rows, (), None, is_header))
    source, target = _columns(sheet, width, languages)
    how = f"translated as in column {sheet.shown(target)}" if width > 1 else "kept as they are"
    sheet.say(f"{counted(len(sheet.body), 'term')}, {how}")
    for row in sheet.body:
        yield row.cell(source), row.cell(target), f"{table}, line {row.line},"


def _columns(sheet: Sheet, width: int, languages: Sequence[str] | None) -> list[int]:
    """Those of the model's languages, or those named as the source and the target, or else the first two."""
    header = sheet.header
    if header and languages and (found := columns_of(languages, header.cells)):
        return [header.cells.index(name) for name in found]
    roles = [
        [n for n, name in enumerate(header.names) if role.fullmatch(name)] for role in (_SOURCE, _TARGET) if header
    ]
    if [len(numbers) for numbers in roles] == [1, 1]:
        return [number for (number,) in roles]
    if width > 2 and (wide := next((row for row in sheet.body if any(row.cells[2:])), None)):
        raise UserError(
            f"{sheet.table}, line {wide.line}, has the columns {describe_columns(wide)}; "
            "name two of them source and target in a header"
        )
    return [0, 1]
