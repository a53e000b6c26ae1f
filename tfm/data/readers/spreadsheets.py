"""The rows of a workbook's first visible sheet."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any
from xml.etree import ElementTree

from tfm.data.readers.records import as_cell, seekable
from tfm.errors import UserError, first_line
from tfm.runtime.console import warn
from tfm.runtime.extras import require
from tfm.runtime.paths import PathLike

# calamine holds a sheet as the rectangle around its cells. Past this area, one place in `SPARSEST` must be filled.
LARGE_AREA, SPARSEST = 5_000_000, 20
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]{1,3})(\d{1,10})["'][^<>]*(?<!/)>(?!</)""")


def sheet_rows(path: PathLike) -> list[tuple[int, list[str]]]:
    """Each with its line. Of several blank rows together, only the first is given."""
    require("python_calamine", "tables", f"{path}, a spreadsheet,")
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with seekable(path) as file:
        try:
            book = CalamineWorkbook.from_filelike(file)
            visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            faults = {name: _too_sparse(file, name) for name in visible}
            filled = [name for name in visible if faults[name] or book.get_sheet_by_name(name).start]
            if not filled:
                raise UserError(f"{path} has no visible sheet with cells: the data is empty")
            if faults[filled[0]]:
                raise UserError(f"{path}: the sheet {filled[0]!r} {faults[filled[0]]}; delete the stray cells")
            rows = list(_rows(book.get_sheet_by_name(filled[0])))
        except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError) as error:
            raise UserError(f"cannot read {path} as a spreadsheet: {first_line(error)}") from None
    if len(filled) > 1:
        warn(f"{path}: only the sheet {filled[0]!r} is read; to read one of the others, move it to the front")
    return rows


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """A spreadsheet keeps 1 as 1.0."""
    after_blank = True
    for line, values in enumerate(sheet.iter_rows(), 1):
        blank = values.count("") == len(values)
        if not (blank and after_blank):
            yield line, [as_cell(int(x) if isinstance(x, float) and x.is_integer() else x) for x in values]
        after_blank = blank


def _too_sparse(file: IO[bytes], name: str) -> str | None:
    """What is wrong, if this sheet of an xlsx file has few cells, far apart."""
    cells = 0
    rows: set[int] = set()
    columns: set[bytes] = set()
    for block in _sheet_xml(file, name):
        found = _FILLED_CELL.findall(block)
        cells += len(found)
        columns.update(column for column, _ in found)
        rows.update(int(row) for _, row in found)
    if not cells:
        return None
    last = max(columns, key=_column_number)
    width = _column_number(last) - min(map(_column_number, columns)) + 1
    if width * (max(rows) - min(rows) + 1) <= max(LARGE_AREA, SPARSEST * cells):
        return None
    return f"has only {cells:,} cells, and they reach row {max(rows):,} and column {last.decode()}"


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _sheet_xml(file: IO[bytes], name: str) -> Iterator[bytes]:
    """In blocks that cut no tag. Other kinds of workbook than xlsx give none."""
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        parts = {part.lower(): part for part in archive.namelist()}
        indexes = [parts.get(part) for part in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")]
        if not all(indexes):
            return
        book, links = (ElementTree.fromstring(archive.read(str(part))) for part in indexes)
        sheets = [sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == name]
        ids = [value for sheet in sheets for key, value in sheet.items() if key.endswith("}id")]
        targets = [link.get("Target", "").lower() for link in links if link.get("Id") in ids]
        for part in (parts.get("xl/" + target.lstrip("/").removeprefix("xl/")) for target in targets):
            if part:
                with archive.open(part) as xml:
                    yield from _blocks(xml)


def _blocks(xml: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while block := xml.read(2**20):
        whole, mark, rest = (rest + block).rpartition(b"</")
        yield whole + mark
