"""Which row of a table is its header. Each kind of table brings the names that it knows."""

from collections.abc import Callable, Iterable

from tfm.data.readers.delimited import usual_width
from tfm.data.readers.examples import Columns
from tfm.data.readers.tables import KEYS_LINE, Row, Table, named
from tfm.errors import UserError
from tfm.runtime.console import counted, say

TOP_ROWS = 8  # in which a header is looked for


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
        names = [cell.casefold() for cell in row.cells]
        if all(named(names, name) for name in wanted) if wanted else is_known(row):
            return index
    first = next((index for index, row in enumerate(rows[:TOP_ROWS]) if sum(map(bool, row.cells)) > 1), 0)
    return first if wanted or header or stands_out(rows[first], rows[first + 1 :]) else None


def below_header(table: Table, rows: list[Row], place: int) -> list[Row]:
    body = [row for row in rows[place + 1 :] if row.cells != rows[place].cells]
    if place:
        say(f"{table}: skipped {counted(place, 'line')} above the header")
    if repeats := len(rows) - place - 1 - len(body):
        say(f"{table}: skipped {counted(repeats, 'repeat')} of the header")
    if not body:
        raise UserError(f"{table} has a header and no rows: the data is empty")
    return body


def table_of_texts(table: Table, asked: Columns, is_name: Callable[[str], bool]) -> tuple[Row | None, list[Row], int]:
    """Its header, which has two cells or more that are names, if it has one; its other rows; and its width."""
    rows = [row for row in table if not row.blank]
    if not rows:
        raise UserError(f"{table} is empty")
    place = find_header(rows, asked.text or (), asked.header, lambda row: sum(map(is_name, row.cells)) > 1)
    header, body = (None, rows) if place is None else (rows[place], below_header(table, rows, place))
    return header, body, max(usual_width(row.cells for row in rows)[0], len(header.cells) if header else 0)
