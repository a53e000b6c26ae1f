"""The names of numbered classes, which `datasets` keeps beside a table: in a `Dataset`, and in a Parquet schema."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from tfm.data.readers.examples import spelling
from tfm.data.readers.files import file_kind, is_path
from tfm.data.readers.records import field_name, parquet_file
from tfm.data.readers.text import parse_json

NO_CLASS = "-1"  # as `datasets` marks a row that has no label


def class_names(data: Any, column: str) -> list[str]:
    """Of a column of `ClassLabel`, or of lists of them. Any other has none."""
    if is_path(data) and file_kind(data) == "Parquet":
        with parquet_file(data) as file:
            features = _of_schema(file.schema_arrow)
    elif hasattr(data, "column_names") and hasattr(data, "features"):
        features = data.features and data.features.to_dict()
    else:
        features = _of_schema(data.schema) if hasattr(data, "to_pylist") else None
    return dict(_named_fields(features, ())).get(column, [])


def naming(names: Sequence[str], labels: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """The name of each of these `labels` that is a class's number. A model that has only `known` numbers gets none."""
    numbered = {str(number): name for number, name in enumerate(names)}
    found = {label: numbered[label] for label in labels if label in numbered}
    spelled = set(map(spelling, known))
    shared = [name for name in found.values() if spelling(name) in spelled]
    knows_names = len(shared) == len(found) or not all(map(str.isdecimal, shared))
    return found if knows_names or not spelled >= set(map(spelling, found)) else {}


def numbers_in(cell: str) -> list[str]:
    """Of a cell that is a whole number, or a list of them."""
    return re.findall(r"-?\d+", cell) if re.fullmatch(r"-?\d+|\[[-\d, ]*\]", cell) else []


def with_names(cell: str, names: dict[str, str]) -> str:
    if not cell.startswith("[") or not names:
        return names.get(cell, cell)
    return json.dumps([names.get(number, number) for number in numbers_in(cell)], ensure_ascii=False)


def _of_schema(schema: Any) -> Any:
    try:
        return parse_json(schema.metadata[b"huggingface"].decode(), "the schema")["info"]["features"]
    except (AttributeError, KeyError, TypeError, ValueError):  # another program wrote it
        return None


def _named_fields(feature: Any, path: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, list):
        for item in feature:
            yield from _named_fields(item, path)
    elif not isinstance(feature, dict):
        return
    elif feature.get("_type") == "ClassLabel" and isinstance(feature.get("names"), list):
        yield ".".join(path), [str(name).strip() for name in feature["names"]]
    elif "_type" in feature:
        yield from _named_fields(feature.get("feature"), path)
    else:
        for key, inner in feature.items():
            yield from _named_fields(inner, (*path, field_name(key)))
