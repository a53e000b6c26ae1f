"""A model's answers as columns beside the user's own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tfm.data.readers.examples import Columns
from tfm.data.readers.records import is_in_memory
from tfm.data.readers.unlabelled import InputTable, Needs, unused
from tfm.errors import UserError
from tfm.inference.lines import Lines, is_table
from tfm.runtime.console import say

TextColumns = Sequence[int | str] | int | str | None


class TableJob(NamedTuple):
    """How a model answers the rows of a table."""

    needs: Needs
    columns: Sequence[str]  # that it adds
    answer: Callable[[Lines[Any]], Iterable[Sequence[Any]]]  # their values, for each row


def names_beside(ours: Sequence[str], theirs: Iterable[Any]) -> list[str]:
    """A column of ours never replaces one of the user's."""
    taken = list(theirs)
    for name in ours:
        taken.append(unused(name, taken))
        if taken[-1] != name:
            say(f"the table has a column {name!r} already, so the new one is {taken[-1]!r}")
    return taken[-len(ours) :]


def asks_for_table(data: Any, text_columns: TextColumns) -> bool:
    """Of what a model is given in Python."""
    if text_columns is not None and not is_in_memory(data):
        raise UserError("text_columns picks from a table, such as a DataFrame, and this is a list of lines")
    return text_columns is not None or is_table(data)


def lines_in(table: Any, text_columns: TextColumns, needs: Needs) -> Lines[Any]:
    """One for each row of a table in memory."""
    if not len(next(iter(table.values())) if isinstance(table, Mapping) else table):
        return Lines([])
    rows = [row[:2] for row in InputTable(table, Columns.of(text_columns, None, None), needs)]
    return Lines((given for _, given in rows), [place for place, _ in rows])


def answered(table: Any, text_columns: TextColumns, job: TableJob) -> Any:
    """A copy of a table in memory, of its own kind, with the job's columns after its own."""
    answers = list(job.answer(lines_in(table, text_columns, job.needs)))
    names = names_beside(job.columns, _names(table))
    if isinstance(table, list | tuple):
        return [{**row, **dict(zip(names, cells, strict=True))} for row, cells in zip(table, answers, strict=True)]
    added = {name: [cells[number] for cells in answers] for number, name in enumerate(names)}
    if isinstance(table, Mapping):
        return {**table, **added}
    if hasattr(table, "assign"):  # pandas
        return table.assign(**added)
    for name, values in added.items():
        table = table.append_column(name, [values]) if hasattr(table, "to_pylist") else table.add_column(name, values)
    return table


def _names(table: Any) -> Iterable[Any]:
    if isinstance(table, list | tuple):
        return {name: None for row in table for name in row}
    return getattr(table, "column_names", table)
