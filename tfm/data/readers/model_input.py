"""What a loaded model is given to read."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from tfm.data.readers.records import is_in_memory
from tfm.data.readers.text import require_short
from tfm.errors import UserError

T = TypeVar("T")


def as_lines(lines: Iterable[T]) -> list[T]:
    """Each is a text, or a few."""
    if isinstance(lines, str):
        raise UserError("give a list of lines, not one string")
    listed = list(lines)
    if _is_table(lines) or any(isinstance(line, Mapping) for line in listed):
        raise UserError("give a list of lines, not a table: one column, or zip of the columns that make a pair")
    for line in listed:
        require_short(line if isinstance(line, list | tuple) else [line], "a line")
    return listed


def _is_table(lines: Any) -> bool:
    """Going through one would give the names of its columns. The keys of any other dict may well be the lines."""
    if isinstance(lines, Mapping):
        return any(map(_is_column_of_texts, lines.values()))
    return is_in_memory(lines)


def _is_column_of_texts(values: Any) -> bool:
    is_column = isinstance(values, Collection) and not isinstance(values, str | Mapping)
    return is_column and isinstance(next(iter(values), None), str)
