"""What a label's cell may stand for: several labels, or the number of a class that `datasets` has a name for."""

import ast
import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from tfm.data.readers.examples import Example, spelling
from tfm.data.readers.files import file_kind, is_path
from tfm.data.readers.records import field_name, parquet_file
from tfm.data.readers.text import parse_json
from tfm.errors import UserError

SEPARATOR = ","
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_ITEM = rf"{_QUOTED}|(?:-?\d+\.?\d*|[Tt]rue|[Ff]alse)(?=[,\s\])}}])"
_ITEMS = rf"\s*(?:(?:{_ITEM})[,\s]*+)*+"
# As JSON or Python writes a list, a tuple or a set, or NumPy an array, which has no commas.
_LIST = re.compile(rf"\[{_ITEMS}\]|\({_ITEMS}\)|\{{{_ITEMS}\}}|set\(\)")
_MARKS = {"0": False, "1": True, "false": False, "true": True}
_JOINERS = ",#|;/+&、，； "
NO_CLASS = "-1"  # as `datasets` marks a row that has no label


def is_list(cell: str) -> bool:
    """Numbers in other brackets than square ones, as in `(0, 18)`, are more likely the name of a class."""
    return bool(_LIST.fullmatch(cell)) and (cell[0] == "[" or bool(re.search(_QUOTED, cell)))


def list_items(cell: str) -> list[str]:
    """Of a cell that `is_list`."""
    return list(map(_unquoted, re.findall(_ITEM, cell)))


def with_label_lists(examples: list[Example], separator: str) -> list[Example]:
    """Each label, which is a cell's text, becomes a tuple of its items."""
    return [example._replace(label=tuple(_split(example, separator))) for example in examples]


def count_marks(examples: list[Example]) -> int | None:
    """If the lists are zeros and ones that mark each label in turn, how many labels there are."""
    lengths = {len(example.label) for example in examples if example.label}
    are_marks = all(item.lower() in _MARKS for example in examples for item in example.label)
    return max(lengths) if are_marks and len(lengths) == 1 and max(lengths) > 1 else None


def marked(example: Example) -> Example:
    """With the numbers of the labels that its list marks."""
    return example._replace(label=tuple(str(n) for n, item in enumerate(example.label) if _MARKS[item.lower()]))


def likely_separator(labels: Collection[str]) -> tuple[str, str] | None:
    """A label that is other labels joined, and what joins them."""
    for label in labels:
        for separator in _JOINERS:
            if separator in label and all(part.strip() in labels for part in label.split(separator)):
                return label, separator
    return None


def _split(example: Example, separator: str) -> list[str]:
    cell = example.label
    fault = f"{example.where()} has the label {cell[:60]}, which is not a plain list of labels"
    if _LIST.fullmatch(cell):
        found = re.findall(_ITEM, cell)
        if any(re.fullmatch(r"-?\d+\.\d*[1-9]\d*", item) for item in found):
            raise UserError(f"{fault}; round its probabilities to 0 or 1")
        items = list(map(_unquoted, found))
    elif cell[:1] in ("[", "{") and re.search(r"""["'\[]""", cell[1:]):
        raise UserError(fault)
    else:
        items = (cell[1:-1] if cell[:1] + cell[-1:] == "[]" else cell).split(separator)
    return [item.strip() for item in items if item.strip()]


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return item.partition(".")[0]  # a whole number, which may be written as 1.0
    try:
        return json.loads(item) if item[0] == '"' else ast.literal_eval(item)
    except (ValueError, SyntaxError):  # a backslash that starts no escape
        return item[1:-1]


def parsed_cell(cell: str, where: str) -> Any:
    """The lists and dicts in a cell, as JSON or Python writes them. A NumPy array among them becomes a list."""
    with contextlib.suppress(json.JSONDecodeError):
        return parse_json(cell, where)
    try:
        return ast.literal_eval(_ArraysAsLists().visit(ast.parse(cell, mode="eval")))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise UserError(f"{where} has a cell that is not whole as JSON: {cell[:60]}") from None


class _ArraysAsLists(ast.NodeTransformer):
    def visit_Call(self, call: ast.Call) -> ast.AST:
        is_numpy = ast.unparse(call.func).partition(".")[0] in ("array", "np") and len(call.args) == 1
        return self.visit(call.args[0]) if is_numpy else call


def class_names(data: Any, column: str) -> list[str]:
    """Of a column of `ClassLabel`, or of lists of them, in a `Dataset` or a Parquet schema. Any other has none."""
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
