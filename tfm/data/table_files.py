"""Writes rows as CSV, TSV, JSON Lines or Parquet, by the file's suffix, with few of them in memory at once."""

import base64
import csv
import io
import json
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from tfm.data.chunks import chunked
from tfm.data.readers.records import as_cell, is_binary
from tfm.errors import UserError, first_line
from tfm.runtime.console import counted, json_line, say
from tfm.runtime.extras import require
from tfm.runtime.paths import PathLike, as_path, replacing

SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
ROW_GROUP = 8192  # rows of Parquet
Record = Mapping[str, Any]
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]\s*\S|[\t\r]")
_NUMBER = re.compile(r"\s*[+-](\d[\d,.]*|[.,]\d+)(e[+-]?\d+)?%?\s*", re.IGNORECASE)


def require_writer(path: PathLike) -> None:
    if as_path(path).suffix.lower() == ".parquet":
        require("pyarrow", "tables", f"{path}, a Parquet file,")


def write_table(path: PathLike, columns: Mapping[str, str], rows: Iterable[Record], schema: Any = None) -> None:
    """`columns` has the name of each key of the rows. Parquet keeps any types that Arrow's `schema` has."""
    suffix = as_path(path).suffix.lower()
    if suffix != ".parquet":
        rows = _in_base64(path, rows)
    with replacing(path) as partial, partial.open("wb") as file:
        if suffix == ".parquet":
            _write_parquet(file, path, list(columns), rows, schema)
        elif suffix == ".jsonl":
            file.writelines(f"{json_line(_plain(row))}\n".encode() for row in rows)
        else:
            _write_delimited(file, path, columns, rows, "\t" if suffix == ".tsv" else ",")


def _in_base64(path: PathLike, rows: Iterable[Record]) -> Iterator[Record]:
    """Bytes that are no text, as Parquet may hold, would otherwise be lost."""
    count = 0

    def encoded(value: Any) -> Any:
        nonlocal count
        if isinstance(value, Mapping):
            return {key: encoded(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(encoded, value))
        count += is_binary(value)
        return f"base64:{base64.b64encode(value).decode()}" if is_binary(value) else value

    yield from map(encoded, rows)
    if count:
        say(f"{path}: wrote {counted(count, 'binary value')} in base64, after 'base64:'; Parquet is exact")


def _plain(value: Any) -> Any:
    """As JSON can hold it. A date or a decimal becomes its text."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, str | int | float | None) else as_cell(value)


def _text(value: Any) -> str:
    return json.dumps(_plain(value), ensure_ascii=False) if isinstance(value, Mapping | list) else as_cell(value)


def _write_delimited(
    file: Any, path: PathLike, columns: Mapping[str, str], rows: Iterable[Record], separator: str
) -> None:
    formulas = 0
    for some in chunked(chain([columns], rows), ROW_GROUP):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator)
        for row in some:
            cells = [_text(row.get(key)) for key in columns]
            formulas += sum(map(_is_formula, cells))
            writer.writerow("'" + cell if _is_formula(cell) else cell for cell in cells)
        file.write(text.getvalue().encode())
    if formulas:
        say(
            f"{path}: put an apostrophe before {counted(formulas, 'cell')} that a spreadsheet would run as a formula; "
            "JSON Lines and Parquet are exact"
        )


def _is_formula(cell: str) -> bool:
    return bool(_FORMULA.match(cell)) and not _NUMBER.fullmatch(cell)


def _write_parquet(file: Any, path: PathLike, keys: Sequence[str], rows: Iterable[Record], known: Any) -> None:
    """The types have to be known first, so the rows wait in a temporary file."""
    import pyarrow
    import pyarrow.parquet

    given = {field.name: field for field in known or ()}
    types = {key: pyarrow.null() for key in keys if key not in given}
    with tempfile.TemporaryFile() as waiting:
        groups = 0
        for some in chunked(rows, ROW_GROUP):
            types = {key: _common_type(old, [row.get(key) for row in some]) for key, old in types.items()}
            pickle.dump(some, waiting)
            groups += 1
        mixed = [key for key, found in types.items() if found is None or "struct<>" in str(found)]
        for key in mixed:
            say(f"{path}: the column {key!r} has no one type that Parquet holds, so each value is written as JSON")
        types |= dict.fromkeys(mixed, pyarrow.string())
        fields = [given[key] if key in given else pyarrow.field(key, types[key]) for key in keys]
        schema = pyarrow.schema(fields, known.metadata if known else None)
        waiting.seek(0)
        try:
            with pyarrow.parquet.ParquetWriter(file, schema) as writer:
                for _ in range(groups):
                    some = [row | {key: _json(row.get(key)) for key in mixed} for row in pickle.load(waiting)]
                    writer.write_table(pyarrow.Table.from_pylist(some, schema))
        except pyarrow.ArrowException as error:
            raise UserError(f"cannot write {path} as Parquet: {first_line(error)}; give a .jsonl file") from None


def _json(value: Any) -> str | None:
    return None if value is None else json_line(value)


def _common_type(old: Any, values: list[Any]) -> Any:
    """Arrow's, for these values and for those of the `old` type; or None if there is none."""
    import pyarrow

    if old is None:
        return None
    try:
        schemas = [pyarrow.schema([("", kind)]) for kind in (old, pyarrow.array(values).type)]
        return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pyarrow.ArrowException, OverflowError):
        return None
