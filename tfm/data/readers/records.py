"""Data whose fields have names: JSON Lines, Parquet, and tables in memory. No library of data frames is imported."""

import contextlib
import io
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

from tfm.data.readers.files import is_path, open_bytes
from tfm.data.readers.text import MOST_NESTING
from tfm.errors import UserError, first_line
from tfm.runtime.extras import require
from tfm.runtime.paths import PathLike

Records = Iterator[tuple[int, Mapping[Any, Any]]]  # each with its line, or its number from 1
PARQUET_ROWS = 256  # at once


def is_in_memory(data: Any) -> bool:
    """Whether it is a DataFrame, a dict of columns, a list of dicts or a `datasets.Dataset`."""
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], Mapping)
    return isinstance(data, Mapping) or hasattr(data, "itertuples") or hasattr(data, "column_names")


def as_items(data: Any) -> list[Any]:
    """A path or a table alone in a list; or else the items of `data`, be they paths, tables or examples."""
    if is_path(data) or is_in_memory(data):
        return [data]
    if not isinstance(data, Iterable):
        raise UserError(f"{data!r:.60} is not a path, a table or a list")
    items = list(data)
    return [items] if is_in_memory(items) else items


def are_tables(items: list[Any]) -> bool:
    return bool(items) and all(is_path(item) or is_in_memory(item) for item in items)


def memory_records(data: Any) -> Records:
    if hasattr(data, "itertuples"):
        names = list(data.columns)
        if len(set(names)) < len(names):
            raise UserError("the given table has two columns of one name; rename one")
        data = (dict(zip(names, row, strict=True)) for row in data.itertuples(index=False, name=None))
    elif hasattr(data, "to_pylist"):  # Arrow's
        data = data.to_pylist()
    elif isinstance(data, Mapping):
        data = _rows_of_columns(data)
    for number, record in enumerate(data, 1):
        if not isinstance(record, Mapping):
            raise UserError(f"row {number} of the given table is not a dict: {record!r:.80}")
        yield number, record


def _rows_of_columns(columns: Mapping[Any, Any]) -> Iterator[dict[Any, Any]]:
    if any(map(_is_split, columns.values())):
        raise UserError(f"the given data has the splits {', '.join(map(str, columns))}; give one of them")
    for name, column in columns.items():
        if isinstance(column, str | Mapping) or not isinstance(column, Sized):
            raise UserError(f"a dict of columns needs a list for each name, and {name!r:.40} has {column!r:.40}")
    if len(sizes := {len(column) for column in columns.values()}) > 1:
        raise UserError(f"the given columns have from {min(sizes)} to {max(sizes)} rows; make them equal")
    values = [column.to_pylist() if hasattr(column, "to_pylist") else column for column in columns.values()]
    return (dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True))


def _is_split(value: Any) -> bool:
    return hasattr(value, "column_names") or hasattr(value, "itertuples")


def parquet_records(path: PathLike) -> Records:
    """A few rows are in memory at a time, however large a row group is."""
    with parquet_file(path) as table:
        batches = table.iter_batches(PARQUET_ROWS, use_threads=False)
        yield from enumerate((row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict")), 1)


@contextlib.contextmanager
def parquet_file(path: PathLike) -> Iterator[Any]:
    require("pyarrow", "tables", f"{path}, a Parquet file,")
    import pyarrow
    import pyarrow.parquet

    with seekable(path) as file:
        try:
            yield pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        except (pyarrow.ArrowException, ValueError, OverflowError, KeyError) as error:
            raise UserError(f"cannot read {path} as Parquet: {first_line(error)}") from None


@contextlib.contextmanager
def seekable(path: PathLike) -> Iterator[Any]:
    """Parquet and spreadsheets are read from their ends, so a compressed one is unpacked to a temporary file."""
    with open_bytes(path) as file:
        if isinstance(file.raw, io.FileIO):
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


def field_name(key: object) -> str:
    """Keys that differ only in letter case, or by spaces at their ends, name one field."""
    return str(key).strip().casefold()


def flattened(record: Mapping[Any, Any], where: str, prefix: str = "") -> dict[str, Any]:
    """By each `field_name`. A nested field's name is its path, such as `translation.en`."""
    if prefix.count(".") > MOST_NESTING:
        raise UserError(f"{where} is nested more than {MOST_NESTING} deep; flatten it")
    fields: dict[str, Any] = {}
    for key, value in record.items():
        name = prefix + field_name(key)
        inner = flattened(value, where, name + ".") if _has_fields(value) else {name: value}
        for twice in fields.keys() & inner.keys():  # tables that were joined have both keys, and a value under one
            if as_cell(fields[twice]) and as_cell(inner[twice]):
                raise UserError(
                    f"{where} has two fields that are named {name!r}, apart from letter case or spaces; rename one"
                )
            if as_cell(fields[twice]):
                del inner[twice]
        fields |= inner
    return fields


def _has_fields(value: Any) -> bool:
    """A dict whose keys differ only in letter case, as counts of words do, is one value."""
    return isinstance(value, dict) and 0 < len(value) == len(set(map(field_name, value)))


def is_binary(value: Any) -> bool:
    return isinstance(value, bytes) and value.decode(errors="replace").encode() != value


def as_cell(value: Any) -> str:
    """As a text file of the same table would have it. A missing value is empty."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if hasattr(value, "tolist"):  # NumPy's
        return as_cell(value.tolist())
    if value is None or type(value).__name__ in ("NAType", "NaTType") or value != value or value == {}:
        return ""
    if isinstance(value, int | float | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    return str(value)
