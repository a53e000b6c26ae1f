"""Labels as labelling tools save them: Label Studio's tasks and choices, and a column of marks for each label."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfm.data.readers.columns import Column, Sheet, as_number
from tfm.data.readers.examples import Example
from tfm.data.readers.label_cells import parsed_cell
from tfm.data.readers.records import Records
from tfm.data.readers.tables import Row
from tfm.errors import UserError

BOOKKEEPING = ("annotator", "lead_time", "created_at", "updated_at")  # Label Studio's own columns
_CHOICES = re.compile(r"""\{\s*["']choices["']\s*:""")
_MARKS = dict.fromkeys(("true", "yes", "y", "x"), True) | dict.fromkeys(("false", "no", "n", ""), False)


def as_exported_rows(records: Records) -> Records:
    """Label Studio's JSON as its CSV has it: a row for each annotation, and none for a task that nobody has done."""
    for line, record in records:
        if isinstance(record.get("data"), Mapping) and isinstance(record.get("annotations"), list):
            done = [one for one in record["annotations"] if isinstance(one, Mapping) and not one.get("was_cancelled")]
            rows = [{**record["data"], **_answers(one.get("result") or [], line)} for one in done]
        else:
            rows = [dict(record)]
        for row in rows:
            yield line, {name: json.dumps(x) if _is_choices(x) else x for name, x in row.items()}


def _answers(results: Sequence[Any], line: int) -> dict[str, Any]:
    """By the name of the control that gave each."""
    answers: dict[str, Any] = {}
    try:
        for result in results:
            name, value = result.get("from_name", "label"), result.get("value", {})
            if "start" in value and "labels" in value:
                answers.setdefault(name, []).append(value)
            elif "choices" in value:
                answers[name] = value["choices"][0] if len(value["choices"]) == 1 else {"choices": value["choices"]}
            elif "rating" in value or "number" in value:
                answers[name] = value.get("rating", value.get("number"))
    except (AttributeError, TypeError, KeyError):
        raise UserError(f"the task at line {line} has a result that is not as Label Studio writes one") from None
    return answers


def _is_choices(value: Any) -> bool:
    return isinstance(value, Mapping) and list(value) == ["choices"]


def with_choices_as_lists(examples: list[Example]) -> list[Example]:
    """Several choices are saved as `{"choices": [...]}`, and a single one as it is."""
    if not any(_CHOICES.match(example.label) for example in examples):
        return examples

    def choices(example: Example) -> Any:
        if _CHOICES.match(example.label):
            return parsed_cell(example.label, example.where())["choices"]
        return [example.label] if example.label else []

    return [example._replace(label=json.dumps(choices(example), ensure_ascii=False)) for example in examples]


def mark_columns(columns: Sequence[Column]) -> list[int]:
    """Those that have a name, and say yes or no of nearly every row; if there are several."""
    found = [column.number for column in columns if column.name and column.cells and _has_marks(column)]
    return found if len(found) > 1 else []


def _has_marks(column: Column) -> bool:
    """A few stray cells do not hide a label. They are refused by their lines."""
    strays = sum(_mark(cell) is None for cell in column.cells)
    return strays <= math.ceil(len(column.cells) / 50) and 4 * strays < len(column.cells)


def marked_labels(sheet: Sheet, row: Row, columns: Sequence[int]) -> str:
    """The names of the columns that say yes, as a list in JSON."""
    assert sheet.header
    for column in columns:
        if _mark(row.cell(column)) is None:
            raise UserError(
                f"{sheet.table}, line {row.line}, has {row.cell(column)[:40]!r} under {sheet.shown(column)}, "
                "where other rows have 0 or 1"
            )
    return json.dumps([sheet.header.cell(n) for n in columns if _mark(row.cell(n))], ensure_ascii=False)


def _mark(cell: str) -> bool | None:
    """None if it says neither yes nor no."""
    if number := as_number(cell):
        return {0.0: False, 1.0: True}.get(float(number.replace(",", ".")))
    return _MARKS.get(cell.casefold())
