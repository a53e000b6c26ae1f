"""The one reader of tables: any file or object with columns, as rows of text."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice, starmap
from typing import Any, NamedTuple

from tfm.data.readers.delimited import Delimited
from tfm.data.readers.files import USUAL, Format, file_kind, is_path
from tfm.data.readers.memories import is_memory, memory_pairs
from tfm.data.readers.records import Records, as_cell, field_name, flattened, is_binary, memory_records, parquet_records
from tfm.data.readers.spreadsheets import sheet_rows
from tfm.data.readers.text import fingerprint, is_json, read_json_records, read_lines
from tfm.errors import UserError
from tfm.runtime.console import warn

# The line number of the header that the names of records' fields make.
KEYS_LINE = 0
MOST_FIELDS = 2000


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def blank(self) -> bool:
        return not any(self.cells)

    @property
    def may_be_title(self) -> bool:
        return self.line != KEYS_LINE and sum(map(bool, self.cells)) == 1

    @property
    def names(self) -> list[str]:
        """Its cells as a header's, whose letter case makes no difference."""
        return [cell.casefold() for cell in self.cells]

    def cell(self, column: int) -> str:
        """Empty if the row ends before that column."""
        return self.cells[column] if column < len(self.cells) else ""


class Table:
    """Gives every row, blank ones too, with its cells stripped, any number of times.

    If its fields have names, `records` gives them as they are, and the first row is of those names. With `spaced`,
    spaces part the cells of a text file if nothing else does. With `lone_column`, one column will do. `revise` goes
    over any records first.
    """

    def __init__(
        self,
        data: Any,
        format: Format = USUAL,
        spaced: bool = False,
        lone_column: bool = False,
        revise: Callable[[Records], Records] = iter,
    ) -> None:
        self._data, self._format = data, format
        records = find_records(data, format, json=not spaced)
        self.records: Callable[[], Records] | None = records and (lambda: revise(records()))
        self._rows: Callable[[], Iterable[tuple[int, list[str]]]]
        self._delimited = None
        if self.records:
            self._rows = partial(self._record_rows, self.records)
        elif file_kind(data) == "spreadsheet":
            self._rows = sheet_rows(data).__iter__
        elif (text := Delimited(data, format)).separator or lone_column:
            self._rows, self._delimited = text.rows, text
        elif spaced:
            self._rows = self._spaced_rows
        else:
            first = next(number for number, line in enumerate(read_lines(data, format.encoding), 1) if line.strip())
            raise UserError(
                f"{data}, from line {first} on, has no columns; "
                "part them with tabs, save it as CSV, or give --separator"
            )

    def __str__(self) -> str:
        return name_of(self._data)

    def __iter__(self) -> Iterator[Row]:
        return (Row(line, [cell.strip() for cell in cells]) for line, cells in self._rows())

    def verbatim(self) -> Iterator[Row]:
        """The same rows, with their cells as they stand in the file."""
        return starmap(Row, self._delimited.rows(verbatim=True) if self._delimited else self._rows())

    def filled_rows(self, most: int | None = None) -> list[Row]:
        """Those that are not blank, of which there must be one."""
        rows = list(islice((row for row in self if not row.blank), most))
        if not rows:
            raise UserError(f"{self} is empty")
        return rows

    def fingerprint(self) -> list[object] | None:
        return [fingerprint([self._data]), repr(self._format)] if is_path(self._data) else None

    def _spaced_rows(self) -> Iterator[tuple[int, list[str]]]:
        lines = read_lines(self._data, self._format.encoding)
        return enumerate((re.split("[ \t]+", line.rstrip(" \t")) for line in lines), 1)

    @cached_property
    def _names(self) -> list[str]:
        """Column N is the Nth outer field. One with fields inside has its first there, and the rest at the end."""
        assert self.records
        inside: dict[str, dict[str, None]] = defaultdict(dict)  # the names under each outer field
        filled: set[str] = set()
        binary: dict[str, int] = {}
        for line, record in self.records():
            for key, outer in record.items():
                for name, value in flattened({key: outer}, f"{self}, line {line},").items():
                    inside[field_name(key)][name] = None
                    if name not in filled and as_cell(value):
                        filled.add(name)
                    if is_binary(value):
                        binary.setdefault(name, line)
            if sum(map(len, inside.values())) > MOST_FIELDS:
                raise UserError(f"{self} has over {MOST_FIELDS:,} fields by line {line}; keep those that are needed")
        for name, line in binary.items():
            warn(f"{self}, line {line}, has bytes in {name!r} that are not UTF-8; decode them if they are its text")
        groups = [_without_null_parents(list(names), filled) for names in inside.values()]
        return list(dict.fromkeys([*(names[0] for names in groups), *chain.from_iterable(groups)]))

    def _record_rows(self, records: Callable[[], Records]) -> Iterator[tuple[int, list[str]]]:
        if self._names:
            yield KEYS_LINE, self._names
        for line, record in records():
            fields = flattened(record, f"{self}, line {line},")
            yield line, [as_cell(fields.get(name)) for name in self._names]


def _without_null_parents(names: list[str], filled: set[str]) -> list[str]:
    """A field that has others inside it in some records, and is null in the rest, is no column itself."""
    return [name for name in names if name in filled or not any(other.startswith(name + ".") for other in names)]


def name_of(data: Any) -> str:
    return str(data) if is_path(data) else "the given table"


def find_records(data: Any, format: Format, json: bool = True) -> Callable[[], Records] | None:
    """What reads them, if the fields of `data` have names."""
    if not is_path(data):
        return partial(memory_records, data)
    kind = file_kind(data)
    if kind == "Parquet":
        return partial(parquet_records, data)
    if kind == "text" and is_memory(data):
        return partial(memory_pairs, data, format.encoding)
    if kind == "text" and json and not format.separator:
        lines = filter(str.strip, read_lines(data, format.encoding))
        if is_json([next(lines, ""), next(lines, "")]):
            return partial(read_json_records, data, format.encoding)
    return None


def named(names: Sequence[str], wanted: str) -> list[int]:
    """Where it is among names in lower case. The end of a nested field's name will do: `en` for `translation.en`."""
    wanted = field_name(wanted)
    whole = [number for number, name in enumerate(names) if name == wanted]
    return whole or [number for number, name in enumerate(names) if name.endswith("." + wanted)]
