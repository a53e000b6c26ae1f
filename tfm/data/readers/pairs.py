"""Sentence pairs: from two aligned files, a table, or Python. Each can be read any number of times."""

import re
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain, combinations, takewhile, zip_longest
from typing import Any

from tfm.data.readers.columns import (
    ID_NAME,
    TOP_ROWS,
    Sheet,
    column_numbers,
    describe_columns,
    find_header,
    require_cells,
)
from tfm.data.readers.delimited import SAMPLE_ROWS, usual_width
from tfm.data.readers.files import USUAL, Format, Watch, is_path, refuse_text_as_path, require_rereadable
from tfm.data.readers.languages import CODES, are_other_languages, columns_of, language_of, languages_in_names
from tfm.data.readers.memories import is_memory
from tfm.data.readers.records import are_tables, as_items
from tfm.data.readers.tables import KEYS_LINE, Row, Table
from tfm.data.readers.text import fingerprint, read_lines
from tfm.errors import UserError
from tfm.runtime.console import counted, listed, say, warn
from tfm.runtime.paths import PathLike

Pair = tuple[str, str]

_SIDES = "source|target|src|tgt|trg|input|output|text|sentence|translation|original|reference|原文|译文|源文|翻译"
# A stored run has read a row of these as a pair, and would not resume without it.
_NEVER_HEADERS = {"ger", "fre", "français", "español", "日本語", "ro", "ron", "romanian", "nl", "nld", "dutch"}
# A first row that has such a name above both sentences is a header.
_COLUMN_NAME = re.compile(rf"(({_SIDES}|{'|'.join(CODES.keys() - _NEVER_HEADERS)})[ _-]?\d?)+", re.IGNORECASE)
_NO_SENTENCE = re.compile(r"[\d.,+-]*|https?://\S+")
_STRUCTURE = re.compile(r"""\{["'].*\}|\[["'{].*\]""", re.DOTALL)


class AlignedFiles:
    def __init__(self, source: PathLike, target: PathLike, encoding: str | None = None) -> None:
        require_rereadable(source)
        require_rereadable(target)
        self.source, self.target, self.encoding = source, target, encoding
        self.languages = languages_in_names(source, target)
        self._watch = Watch(source, target)

    def __str__(self) -> str:
        return f"{self.source} and {self.target}"

    def fingerprint(self) -> list[object]:
        return [fingerprint([self.source, self.target]), self.encoding]

    def __iter__(self) -> Iterator[Pair]:
        return self._watch.over(self._pairs())

    def _pairs(self) -> Iterator[Pair]:
        sources = targets = 0
        sides = read_lines(self.source, self.encoding), read_lines(self.target, self.encoding)
        for source, target in zip_longest(*sides):
            sources += source is not None
            targets += target is not None
            if source is not None and target is not None:
                yield source.strip(), target.strip()
        if sources != targets:
            raise UserError(
                f"{self.source} has {sources} lines and {self.target} has {targets}; "
                "line N of one must be the translation of line N of the other"
            )


class PairsTable:
    """`flag` is the one that gave the `columns`. Without them, a header may name the `expected` languages."""

    def __init__(
        self,
        data: Any,
        columns: Sequence[int | str] | None = None,
        format: Format = USUAL,
        flag: str = "--columns",
        expected: Sequence[str] | None = None,
    ) -> None:
        self._watch = Watch(data) if is_path(data) else Watch()
        self.table = table = Table(data, format)
        rows = table.filled_rows(SAMPLE_ROWS)
        titles = list(takewhile(lambda row: row.may_be_title, rows[: min(TOP_ROWS, len(rows) - 1)]))
        first, *below = rows = rows[len(titles) :]
        if expected and not columns:
            columns = _columns_of_languages(table, first, expected)
        if flag == "--languages" and columns:
            columns = columns_of(list(map(str, columns)), first.cells) or columns
        if not columns:
            _refuse_languages(table, first)
        _require_pair(table, first)
        self._chosen = bool(columns)
        self.columns = column_numbers(table, first, columns or (0, 1), flag)
        if len(self.columns) != 2 or self.columns[0] == self.columns[1]:
            raise UserError(f"{flag} takes two different columns: the source's, then the target's")

        # Only the first row can be the header: further down, "Source" and "Text" are a phrase and its translation.
        has_header = find_header([first], columns or (), None, self._has_known_names) is not None
        width, _ = usual_width(row.cells for row in rows)
        self._sheet = Sheet(table, first, below, width) if has_header else Sheet(table, None, rows, width)
        self._sheet.check_extra_cells(first, allowed=self._chosen)
        self.header_line = first.line if has_header else None
        if titles and not has_header:  # they may be sentences that lack a translation
            _require_pair(table, titles[0])
        elif titles:
            say(f"{table}: skipped {counted(len(titles), 'line')} above the header")
        if not columns:
            _check_first_two_columns(table, first, below, width)
        self.chose_direction = has_header and not columns
        if self.chose_direction and first.names[1].startswith(("source", "src", "原文", "源文")):
            self.columns.reverse()
        # The header's names of the source and the target.
        self.languages = [first.cells[column] for column in self.columns] if has_header else None
        if self.languages:
            self._sheet.say(f"the source is {self.languages[0]!r}, and the target {self.languages[1]!r}")

    def __str__(self) -> str:
        return str(self.table)

    def fingerprint(self) -> list[object] | None:
        found = self.table.fingerprint()
        return found and [*found, self.columns, self.header_line]

    def __iter__(self) -> Iterator[Pair]:
        return (pair for _, pair in self.numbered())

    def numbered(self) -> Iterator[tuple[int, Pair]]:
        return self._watch.over(self._numbered())

    def _numbered(self) -> Iterator[tuple[int, Pair]]:
        source, target = self.columns
        for row in self.table:
            if row.blank:
                yield row.line, ("", "")
            elif self.header_line is None or row.line > self.header_line:
                require_cells(self.table, row, max(source, target) + 1)
                self._sheet.check_extra_cells(row, allowed=self._chosen)
                yield row.line, (row.cells[source], row.cells[target])

    def _has_known_names(self, row: Row) -> bool:
        return all(_COLUMN_NAME.fullmatch(row.cells[column]) for column in self.columns)


def _require_pair(table: Table, row: Row) -> None:
    require_cells(table, row, 2)
    if row.may_be_title:
        raise UserError(f"{table}, line {row.line}, has text in one column only; remove it if it is a title")


def _check_first_two_columns(table: Table, first: Row, below: list[Row], width: int) -> None:
    """They are the pair unless the user says otherwise, so they must hold sentences."""
    spare = width > 2
    # Two plain columns of a text file are what the user meant, whatever they hold.
    may_be_other = spare or first.line == KEYS_LINE or first.names[0] == "id"
    for column in 0, 1:
        cells = [row.cells[column] for row in below if len(row.cells) > column]
        is_id = ID_NAME.fullmatch(first.names[column]) and not any(" " in cell for cell in cells)
        is_metadata = spare and (all(map(_NO_SENTENCE.fullmatch, cells)) or len(set(cells)) <= len(cells) // 20)
        if cells and may_be_other and (is_id or is_metadata or all(map(_STRUCTURE.fullmatch, cells))):
            raise UserError(
                f"column {column} of {table} does not hold sentences; give --columns from {describe_columns(first)}"
            )
    if spare:
        say(f"{table}: reading columns 0 and 1; --columns picks others from {describe_columns(first)}")


def _columns_of_languages(table: Table, first: Row, languages: Sequence[str]) -> list[str] | None:
    found = columns_of(languages, first.cells)
    if not found and len(first.cells) > 1 and are_other_languages(first.cells[:2], languages):
        raise UserError(
            f"{table} has the columns {listed(first.cells, 30)}, and this model translates {' to '.join(languages)}; "
            "name the source's and the target's with --columns"
        )
    return found


def _refuse_languages(table: Table, first: Row) -> None:
    """Nested fields stand in no order that says which way to translate, and nor do those of a memory of many."""
    if is_memory(str(table)) and len(first.cells) > 2:
        raise UserError(f"{table} has {listed(first.cells, 30)}; name the source's and the target's with --languages")
    nested = [name.rpartition(".")[2] for name in first.cells if "." in name]
    in_the_way = any("." in name for name in first.cells[:2])
    are_languages = sum(bool(_COLUMN_NAME.fullmatch(name)) for name in nested) > 1
    are_languages |= any(name.startswith("translation.") for name in first.cells)
    starts_with_pair = all(map(_COLUMN_NAME.fullmatch, first.cells[:2]))
    if first.line == KEYS_LINE and (in_the_way or are_languages) and not starts_with_pair:
        raise UserError(
            f"{table} has the nested fields {listed(nested, 30)}; "
            "name the source's and the target's with --languages, or with --columns"
        )


class PairsInMemory(list[Pair]):
    def __init__(self, pairs: Iterable[Sequence[str]]) -> None:
        for number, pair in enumerate(pairs):
            has_two = isinstance(pair, Sized) and not isinstance(pair, str) and len(pair) == 2
            if not has_two or not all(isinstance(text, str) for text in pair):
                raise UserError(f"pair {number} is not two strings: {pair!r:.80}")
            self.append((pair[0].strip(), pair[1].strip()))

    def __str__(self) -> str:
        return "the given pairs"


class SeveralCorpora:
    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts = parts
        self.names = list(map(str, parts))

    def __str__(self) -> str:
        return listed(self.names, 3)

    def __iter__(self) -> Iterator[Pair]:
        return chain.from_iterable(self.parts)

    def fingerprint(self) -> list[object] | None:
        found: list[object] = [hasattr(part, "fingerprint") and part.fingerprint() for part in self.parts]
        return found if all(found) else None


def corpora_of(pairs: Iterable[Pair]) -> Sequence[Iterable[Pair]]:
    return pairs.parts if isinstance(pairs, SeveralCorpora) else [pairs]


def _require_one_direction(tables: Sequence[Any]) -> None:
    """Refuses tables that name the same two languages in opposite orders."""
    for one, other in combinations([table for table in tables if table.chose_direction], 2):
        source, target = map(language_of, one.languages)
        if source != target and [target, source] == list(map(language_of, other.languages)):
            raise UserError(
                f"{one} would be read from {source!r} to {target!r}, and {other} the other way; "
                "name the source's column and the target's with --columns"
            )


def languages_of(pairs: Iterable[Pair]) -> list[str] | None:
    """Of the sources and of the targets, if the corpora name them and agree."""
    named = [names for part in corpora_of(pairs) if (names := getattr(part, "languages", None))]
    return named[0] if len({tuple(map(language_of, names)) for names in named}) == 1 else None


def located(pairs: Iterable[Pair]) -> Iterator[tuple[str, int, Pair]]:
    """Each pair after its file and its line."""
    for corpus in corpora_of(pairs):
        name = str(corpus.source if isinstance(corpus, AlignedFiles) else corpus)
        for line, pair in corpus.numbered() if isinstance(corpus, PairsTable) else enumerate(corpus, 1):
            yield name, line, pair


def open_pairs(
    source: PathLike | Sequence[PathLike] | None,
    target: PathLike | Sequence[PathLike] | None,
    pairs: Any,
    columns: Sequence[int | str] | None,
    languages: Sequence[str] | None = None,
    format: Format = USUAL,
    prefix: str = "--",
    expected: Sequence[str] | None = None,
) -> Iterable[Pair] | None:
    """The pairs that the data flags name, with the tables first; or None if none is given.

    `expected` are the languages of a model.
    """
    remedy = f"give {prefix[2:].replace('-', '_')}pairs=[(source, target), ...] in Python"
    if columns and languages:
        raise UserError("--columns and --languages both pick the source and the target; give one of them")
    if isinstance(columns or languages, str):
        raise UserError("give the source's column and the target's in a list, such as ['en', 'de']")
    parts: list[Any] = []
    if pairs is not None:
        tables = as_items(pairs)
        if not are_tables(tables):
            if columns or languages:
                warn("columns are picked from tables alone; each of the given pairs is read as (source, target)")
            parts = [PairsInMemory(tables)]
        else:
            for table in tables:
                refuse_text_as_path(table, remedy)
            flag = "--languages" if languages else "--columns"
            parts = [PairsTable(table, columns or languages, format, flag, expected) for table in tables]
            _require_one_direction(parts)
    if source is not None and target is not None:
        sources, targets = as_items(source), as_items(target)
        for path in *sources, *targets:
            if not is_path(path):
                raise UserError(f"{prefix}source and {prefix}target take the names of files; {remedy}")
            refuse_text_as_path(path, remedy)
        if len(sources) != len(targets) or not sources:
            raise UserError(
                f"{prefix}source has {counted(len(sources), 'file')} and {prefix}target {len(targets)}; "
                "give a file of targets for each"
            )
        parts += [AlignedFiles(a, b, format.encoding) for a, b in zip(sources, targets, strict=True)]
    elif source is not None or target is not None:
        raise UserError(f"{prefix}source and {prefix}target go together; give both")
    if not parts:
        return None
    return parts[0] if len(parts) == 1 else SeveralCorpora(parts)
