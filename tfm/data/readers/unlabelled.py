"""A table of texts for a model to answer. Each row also keeps all its values as they were, to be written out again."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from tfm.data.readers.columns import ID_NAME, Column, Sheet, columns_in, find_header, refuse_extra_cells
from tfm.data.readers.examples import Columns
from tfm.data.readers.files import file_kind, is_path
from tfm.data.readers.label_columns import LABEL_NAME, SAMPLE, TEXT_NAME, likely_texts, stands_out
from tfm.data.readers.records import parquet_file
from tfm.data.readers.tables import KEYS_LINE, Row, Table, named
from tfm.errors import UserError
from tfm.runtime.console import counted, say

SEPARATORS = ",;\t|"
ENOUGH_ROWS = 5  # to show a pattern


class Needs(NamedTuple):
    """What a model reads of a row."""

    counts: Sequence[int] = (1,)  # how many texts it may take
    names: Sequence[Sequence[str]] = ()  # of their columns. The first list that the header has is taken
    numbers: Sequence[int] = ()  # of their columns, in a table of `width` columns with no header
    width: int = 0
    verbatim: bool = False  # whether its answers count the characters of a text, so that it keeps its outer spaces

    @classmethod
    def of_layout(cls, counts: Sequence[int], layout: Mapping[str, Any] | None) -> "Needs":
        """The columns of a training file, less its label's."""
        if not layout:
            return cls(counts)
        return cls(counts, [layout["names"][:-1]] if layout["names"] else (), layout["numbers"][:-1], layout["width"])


class Input(NamedTuple):
    place: str
    given: Any  # a text or several; or the `UserError` that says why there is none
    values: Mapping[Any, Any]  # by the keys of its table's columns


class InputTable:
    """Its rows are read one at a time. A row of a file whose cells are all empty does not count."""

    def __init__(self, data: Any, asked: Columns, needs: Needs) -> None:
        self._data, self._needs = data, needs
        self._table = table = Table(data, asked.format, lone_column=True)
        rows = table.filled_rows(SAMPLE)
        place = find_header(rows, asked.text or (), asked.header, self._is_known, _stands_out)
        self._header = None if place is None else rows[place]
        body = rows if place is None else rows[place + 1 :]
        width = (
            len(self._header.cells) if self._header else Counter(len(row.cells) for row in body).most_common(1)[0][0]
        )
        self._sheet = Sheet(table, self._header, body, width)
        self._texts = self._text_columns(asked.text)
        if is_path(data):
            above = f", below {counted(place, 'line')} that the answers leave out" if place else ""
            self._sheet.say(f"the text is in column {' and '.join(map(self._sheet.shown, self._texts))}{above}")
            self._check_rows()

    @cached_property
    def columns(self) -> dict[Any, str]:
        """The name of each, by a key that no other has. With no header they are numbered."""
        if self._table.records:
            return {key: str(key) for _, record in self._table.records() for key in record}
        names = [str(number) for number in range(self._sheet.width)]
        if self._header:
            names = next(row.cells for row in self._table.verbatim() if row.line == self._header.line)
        columns: dict[Any, str] = {}
        for name in names:
            columns[unused(name, columns)] = name
        return columns

    @property
    def schema(self) -> Any:
        """Arrow's, if this is a Parquet file."""
        if not is_path(self._data) or file_kind(self._data) != "Parquet":
            return None
        with parquet_file(self._data) as file:
            return file.schema_arrow

    def __iter__(self) -> Iterator[Input]:
        records = self._table.records() if self._table.records else None
        for row in self._body():
            if records:
                _, values = next(records)
            elif self._is_empty(row):
                continue
            else:
                values = {key: row.cell(number) for number, key in enumerate(self.columns)}
            texts = tuple(row.cell(n) if self._needs.verbatim else row.cell(n).strip() for n in self._texts)
            given = texts[0] if max(self._needs.counts) == 1 else texts
            yield Input(f"{self._table}, line {row.line},", given, values)

    def _body(self) -> Iterator[Row]:
        return (row for row in self._table.verbatim() if not self._header or row.line > self._header.line)

    def _is_empty(self, row: Row) -> bool:
        """In a table of one column, an empty cell is still a text."""
        return not row.cells or (self._sheet.width > 1 and not any(map(str.strip, row.cells)))

    def _check_rows(self) -> None:
        """Before any work is done."""
        if self._table.records:
            return
        empty = 0
        for row in self._body():
            refuse_extra_cells(self._table, row._replace(cells=list(map(str.strip, row.cells))), self._sheet.width)
            empty += self._is_empty(row)
        if empty:
            say(f"{self._table}: skipped {counted(empty, 'empty row')}")

    def _is_known(self, row: Row) -> bool:
        is_title = row.may_be_title and (row.line > 1 or len(row.cells) > 1)
        may_be_names = not is_title and all(map(_may_be_name, row.cells))
        return (may_be_names and any(map(TEXT_NAME.fullmatch, row.names))) or bool(_known_names(row, self._needs))

    def _text_columns(self, asked: Sequence[int | str] | None) -> list[int]:
        sheet, needs = self._sheet, self._needs
        if asked or (asked := sheet.header and _known_names(sheet.header, needs)):
            found = sheet.numbers(asked, "--text-columns")
        elif not sheet.header and sheet.width == needs.width:
            found = list(needs.numbers)
        elif not sheet.header and sheet.width in needs.counts:
            found = list(range(sheet.width))
        else:
            found = likely_texts(columns_in(sheet.header, sheet.body, sheet.width), max(needs.counts))
        if len(found) in needs.counts:
            return found
        least, most = min(needs.counts), max(needs.counts)
        wanted = counted(most, "text") if least == most else f"from {least} to {most} texts"
        if asked:
            raise UserError(f"--text-columns names {counted(len(found), 'column')}, and this model takes {wanted}")
        raise sheet.unclear(f"this model takes {wanted}, and it is not plain from which columns", "--text-columns")


def unused(name: str, taken: Any) -> str:
    """That name, or else with the first number after it that makes it unlike those that are `taken`."""
    folded = {str(other).strip().casefold() for other in taken}
    numbered = (f"{name}_{number}" for number in range(2, len(folded) + 3))
    return next(new for new in chain([name], numbered) if new.strip().casefold() not in folded)


def _known_names(row: Row, needs: Needs) -> Sequence[str]:
    if row.may_be_title and len(row.cells) > 1:
        return ()
    return next((names for names in needs.names if all(name and named(row.names, name) for name in names)), ())


def _stands_out(first: Row, body: list[Row]) -> bool:
    """As a labelled table's header does; or as names do, above a column whose cells are all longer."""
    if stands_out(first, body, ()):
        return True
    columns = columns_in(None, body, len(first.cells))
    has_long = any(len(column.cells) >= ENOUGH_ROWS and min(map(_words, column.cells)) > 2 for column in columns)
    return has_long and all(map(_may_be_name, first.cells))


def _words(cell: str) -> float:
    return Column(0, "", [cell]).words


def _may_be_name(cell: str) -> bool:
    return _words(cell) <= 2 and not re.search(r"[.!?。！？]$|^\d", cell)


def is_header(line: str, needs: Needs) -> bool:
    """Whether the first line of an input that might be lines of text is plainly the names of columns."""
    return any(_names_columns(line, separator, needs) for separator in SEPARATORS)


def _names_columns(line: str, separator: str, needs: Needs) -> bool:
    row = Row(KEYS_LINE, [cell.strip().strip('"') for cell in line.split(separator)])
    if len(row.cells) == 1 or not all(map(_may_be_name, row.cells)):
        return False
    known = [name for name in row.names if any(kind.fullmatch(name) for kind in (TEXT_NAME, LABEL_NAME, ID_NAME))]
    may_be_a_line = separator + " " in line or (separator == "\t" and len(row.cells) in needs.counts)
    if may_be_a_line:
        return len(known) == len(row.cells) or len(_known_names(row, needs)) == len(row.cells)
    return any(map(TEXT_NAME.fullmatch, known)) or bool(_known_names(row, needs))


def look_like_rows(lines: Sequence[str], needs: Needs) -> bool:
    """Whether the first lines of an input may be a table's, though nothing says so."""
    filled = [line for line in lines if line.strip()]
    if not filled:
        return False
    has_lone_name = len(filled) > 1 and bool(TEXT_NAME.fullmatch(filled[0].casefold()))
    are_objects = bool(re.match(r'\s*\[?\s*\{\s*"[^"]*"\s*:', " ".join(filled[:3])))
    are_even = any(_split_evenly(filled, separator, needs) for separator in SEPARATORS)
    return has_lone_name or are_objects or are_even or is_header(filled[0], needs)


def _split_evenly(lines: list[str], separator: str, needs: Needs) -> bool:
    """In a sentence, a space follows a comma. Tabs may part the texts that the model takes."""
    unspaced = [line.replace(separator + " ", " ").replace("\r", " ") + "\n" for line in lines]
    widths = Counter(len(cells) for cells in csv.reader(unspaced, delimiter=separator))
    ((width, count),) = widths.most_common(1)
    is_expected = width == 1 or (separator == "\t" and width in needs.counts)
    return not is_expected and count >= max(2, 0.9 * widths.total())
