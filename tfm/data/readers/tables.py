"""Rows of a TSV, CSV or JSON Lines file, as people and spreadsheets save them."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfm.data.readers.text import first_lines, is_json, read_json_lines, read_lines
from tfm.errors import UserError
from tfm.runtime.paths import PathLike

SAMPLE_ROWS, LONGEST_CELL = 200, 2**24
# The line number of the header that the keys of JSON Lines make.
KEYS_LINE = 0
_EXCEL_HINT = re.compile(r"sep=(.)\s*")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def blank(self) -> bool:
        return not any(self.cells)


def read_rows(path: PathLike, spaced: bool = False) -> Iterator[Row]:
    """Every row, blank ones too, with its cells stripped. With `spaced`, spaces part the cells if nothing else does."""
    sample = first_lines(path, SAMPLE_ROWS)
    if not sample:
        return
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    if is_json(sample) and not spaced:
        rows = _json_rows(path)
    elif (separator := _separator(path, sample)) == "\t" and not _has_cells_of_several_lines(sample):
        rows = _tab_rows(path, sample)
    elif separator:
        rows = _csv_rows(path, separator)
    elif spaced:
        rows = enumerate((re.split("[ \t]+", line.rstrip(" \t")) for line in read_lines(path)), 1)
    else:
        first = next(number for number, text in enumerate(read_lines(path), 1) if text.strip())
        raise UserError(f"{path}, from line {first} on, has no columns; part them with tabs, or save it as CSV")
    for line, cells in rows:
        if line > 1 or not _EXCEL_HINT.fullmatch(sample[0]):
            yield Row(line, [cell.strip() for cell in cells])


def column_numbers(path: PathLike, first: Row, columns: Sequence[int | str], flag: str) -> list[int]:
    """Columns are numbers from 0, or names in the first row, in any letter case."""
    names = [cell.casefold() for cell in first.cells]
    numbers = []
    for column in map(str, columns):
        if column.isdecimal() and int(column) < len(names):
            numbers.append(int(column))
        elif names.count(column.casefold()) == 1:
            numbers.append(names.index(column.casefold()))
        else:
            where = f"{path}, line {max(first.line, 1)},"
            raise UserError(f"{where} has no single column {column}; give {flag} from {describe_columns(first)}")
    return numbers


def describe_columns(row: Row) -> str:
    return ", ".join(f"{number} ({cell[:30]!r})" for number, cell in enumerate(row.cells[:12]))


def refuse_extra_cells(path: PathLike, row: Row, width: int) -> None:
    if any(row.cells[width:]):
        raise UserError(
            f"{path}, line {row.line}, has {len(row.cells)} columns where most have {width}; "
            "remove the separator in its text"
        )


def usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _separator(path: PathLike, sample: list[str]) -> str | None:
    if hint := _EXCEL_HINT.fullmatch(sample[0]):
        return hint[1]
    if 2 * sum("\t" in line for line in sample) >= len(sample):
        return "\t"
    # Sentences are full of commas, so they part columns only where the file says so or nearly every row agrees.
    try:
        agreeing = {mark: usual_width(csv.reader(sample, delimiter=mark))[1] for mark in "|;,"}
    except csv.Error as error:
        raise UserError(f"{path} cannot be read as a table ({error}); save it with LF or CRLF line ends") from None
    best = max(agreeing, key=agreeing.__getitem__)
    nearly_all = 0.9 * len(sample) - (len(sample) > 5)  # one row may be a title
    needed = 1 if ".csv" in map(str.lower, Path(path).suffixes) else nearly_all
    return best if agreeing[best] >= needed else None


def _json_rows(path: PathLike) -> Iterator[tuple[int, list[str]]]:
    keys = list(dict.fromkeys(key.casefold() for _, record in read_json_lines(path) for key in record))
    yield KEYS_LINE, keys
    for line, record in read_json_lines(path):
        given = {key.casefold(): value for key, value in record.items() if value is not None}
        values = (given.get(key, "") for key in keys)
        yield line, [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values]


def _has_cells_of_several_lines(sample: list[str]) -> bool:
    """Whether tabs make ragged lines, which a spreadsheet's quotation marks join into even rows."""
    if len({line.count("\t") for line in sample}) == 1 or "\r" in "".join(sample):
        return False
    rows = list(csv.reader((line + "\n" for line in sample), delimiter="\t"))
    whole = rows[: len(rows) - (len(sample) == SAMPLE_ROWS)]
    return len({len(row) for row in whole}) == 1 and not any("\t" in cell for row in whole for cell in row)


def _tab_rows(path: PathLike, sample: list[str]) -> Iterator[tuple[int, list[str]]]:
    """A row for every line. Quotation marks are text, unless the file is quoted as a spreadsheet quotes it."""
    cells = [cell for line in sample for cell in line.split("\t") if cell]
    marked = [cell for cell in cells if '"' in cell]
    quoted = all(map(_QUOTED.fullmatch, marked)) and (
        any('""' in cell[1:-1] for cell in marked)
        or all(line.startswith('"') for line in sample)
        or (any("," in cell for cell in marked) and all('"' in cell for cell in cells if "," in cell))
    )
    for number, line in enumerate(read_lines(path), 1):
        row = line.split("\t")
        yield number, [cell[1:-1].replace('""', '"') if quoted and _QUOTED.fullmatch(cell) else cell for cell in row]


def _csv_rows(path: PathLike, separator: str) -> Iterator[tuple[int, list[str]]]:
    lines = (line + "\n" for line in read_lines(path))
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}, is not valid CSV ({error}); mend its quotes, or use tabs") from None
