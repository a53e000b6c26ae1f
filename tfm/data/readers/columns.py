"""A table's header and columns, by one set of rules. Each kind of table brings the names that it knows."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tfm.data.readers.delimited import usual_width
from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.tables import KEYS_LINE, Row, Table, named
from tfm.data.sentences import HAN
from tfm.errors import UserError
from tfm.runtime.console import counted, say, warn

TOP_ROWS = 8  # in which a header is looked for
ID_NAME = re.compile(r"(.*[ _-])?(id|idx|index|qid|uid|guid)\d?|no\.?|#|unnamed: \d+|__index_level_\d+__|编号|序号")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


def find_header(
    rows: list[Row],
    columns: Iterable[int | str | None],
    header: bool | None,
    is_known: Callable[[Row], bool],
    stands_out: Callable[[Row, list[Row]], bool] = lambda row, below: False,
) -> int | None:
    """Its index in `rows`, none of which is blank. `columns` and `header` are what the user said.

    A header is the first row near the top with the names that were asked for, or else with names that the reader
    knows. Failing that, it is the first row below any title, if it must be or if it `stands_out`.
    """
    if rows[0].line == KEYS_LINE:
        return 0
    if header is False:
        return None
    wanted = {str(column).casefold() for column in columns if column is not None and not str(column).isdecimal()}
    for index, row in enumerate(rows[:TOP_ROWS]):
        if all(named(row.names, name) for name in wanted) if wanted else is_known(row):
            return index
    first = next((index for index, row in enumerate(rows[:TOP_ROWS]) if not row.may_be_title), 0)
    return first if wanted or header or stands_out(rows[first], rows[first + 1 :]) else None


def column_numbers(table: object, first: Row, columns: Sequence[int | str], flag: str) -> list[int]:
    """Columns are numbers from 0, or names in the first row, in any letter case."""
    numbers = []
    for column in map(str, columns):
        found = named(first.names, column)
        if column.isdecimal() and int(column) < len(first.cells):
            numbers.append(int(column))
        elif len(found) == 1:
            numbers += found
        else:
            where = f"{table}, line {max(first.line, 1)},"
            raise UserError(f"{where} has no single column {column}; give {flag} from {describe_columns(first)}")
    return numbers


def describe_columns(row: Row) -> str:
    return ", ".join(f"{number} ({cell[:30]!r})" for number, cell in enumerate(row.cells[:12]))


def require_cells(table: object, row: Row, needed: int) -> None:
    if len(row.cells) < needed:
        raise UserError(
            f"{table}, line {row.line}, has {len(row.cells)} of {needed} columns; complete it, or remove it if a title"
        )


def refuse_extra_cells(table: object, row: Row, width: int, otherwise: str = "") -> None:
    if any(row.cells[width:]):
        raise UserError(f"{_too_wide(table, row, width)}; remove the separator in its text{otherwise}")


def _too_wide(table: object, row: Row, width: int) -> str:
    return f"{table}, line {row.line}, has {len(row.cells)} columns where most have {width}"


def as_number(cell: str) -> str | None:
    """In ASCII, whichever keyboard typed it; or None if it is no number."""
    plain = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    return plain if _NUMBER.fullmatch(plain) else None


class Column(NamedTuple):
    number: int
    name: str  # in lower case, and empty if it has none
    cells: list[str]  # those that are not empty

    @property
    def is_named_as_id(self) -> bool:
        return bool(ID_NAME.fullmatch(self.name))

    @property
    def numeric(self) -> bool:
        return sum(bool(as_number(cell)) for cell in self.cells) > 0.8 * len(self.cells)

    @property
    def words(self) -> float:
        """In a cell, on average. Two Han characters make about a word."""
        return sum(len(cell.split()) + len(HAN.findall(cell)) / 2 for cell in self.cells) / max(1, len(self.cells))

    @property
    def repeats(self) -> bool:
        return 2 * len(set(self.cells)) <= len(self.cells)


def columns_in(header: Row | None, rows: list[Row], count: int) -> list[Column]:
    """The first `count` of them."""
    return [
        Column(n, header.cell(n).casefold() if header else "", [cell for row in rows if (cell := row.cell(n))])
        for n in range(count)
    ]


class Sheet:
    """A table's header, if it has one, and the rows below it, most of which have `width` cells."""

    def __init__(self, table: Table, header: Row | None, body: list[Row], width: int) -> None:
        self.table, self.header, self.body, self.width = table, header, body, width
        # The row that shows the user which columns there are.
        top = header or next(row for row in body if len(row.cells) >= width)
        self.top = top._replace(cells=top.cells + [""] * (width - len(top.cells)))
        self._has_warned = False

    @classmethod
    def parted(cls, table: Table, rows: list[Row], place: int | None) -> "Sheet":
        """At the `place` of the header. The lines above it and its repeats are left out."""
        width, _ = usual_width(row.cells for row in rows)
        if place is None:
            return cls(table, None, rows, width)
        header = rows[place]
        body = [row for row in rows[place + 1 :] if row.cells != header.cells]
        if place:
            say(f"{table}: skipped {counted(place, 'line')} above the header")
        if repeats := len(rows) - place - 1 - len(body):
            say(f"{table}: skipped {counted(repeats, 'repeat')} of the header")
        if not body:
            raise UserError(f"{table} has a header and no rows: the data is empty")
        return cls(table, header, body, max(width, len(header.cells)))

    @classmethod
    def of_texts(cls, data: Any, asked: Columns, patterns: Sequence[re.Pattern[str]]) -> "Sheet":
        """A table with no labels. Its header has two names or more that match any of the `patterns`."""

        def is_known(row: Row) -> bool:
            return sum(any(pattern.fullmatch(name) for pattern in patterns) for name in row.names) > 1

        table = Table(data, asked.format)
        rows = table.filled_rows()
        return cls.parted(table, rows, find_header(rows, asked.text or (), asked.header, is_known))

    def numbers(self, columns: Sequence[int | str] | None, flag: str) -> list[int]:
        """Of the `columns` that the user gave with that flag."""
        return column_numbers(self.table, self.top, columns or (), flag)

    def shown(self, column: int) -> str:
        """Its name for a message, or else its number."""
        name = self.header and self.header.cell(column)
        return repr(name) if name else str(column)

    def say(self, choice: str) -> None:
        """Tells the user which columns were taken, and which header."""
        found = "no header; "
        if self.header:
            found = "" if self.header.line == KEYS_LINE else f"line {self.header.line} is read as a header; "
        say(f"{self.table}: {found}{choice}")

    def unclear(self, doubt: str, flag: str) -> UserError:
        where = f"{self.table}, line {max(self.top.line, 1)}"
        return UserError(f"{where}: {doubt}; give {flag} from {describe_columns(self.top)}")

    def check_extra_cells(self, row: Row, allowed: bool) -> None:
        """A row with more cells than most is refused. If the user said which columns to read, it is `allowed`."""
        if not allowed:
            refuse_extra_cells(self.table, row, self.width, ", or name the columns to read")
        elif not self._has_warned and any(row.cells[self.width :]):
            found = _too_wide(self.table, row, self.width)
            warn(f"{found}; in it and in any like it, only the columns that were asked for are read: {row.cells!r:.80}")
            self._has_warned = True

    def checked_rows(self, columns: Sequence[int], chosen: bool) -> list[Row]:
        """The body, whose `columns` are to be read. `chosen` says that the user named them."""
        self.width = max(self.width, max(columns) + 1)  # a cell that is read is not extra
        for row in self.body:
            self.check_extra_cells(row, allowed=chosen)
        return self.body

    def example(self, row: Row, texts: Sequence[int], label: str | None = None) -> Example:
        return Example(tuple(map(row.cell, texts)), label, str(self.table), (row.line,))
