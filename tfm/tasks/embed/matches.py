"""Texts that belong together, such as a question and its passage, and perhaps a third that does not."""

import re
from typing import Any

from tfm.data.readers.columns import ID_NAME, as_number
from tfm.data.readers.examples import Columns, Example, from_python, sources
from tfm.data.readers.headers import table_of_texts
from tfm.data.readers.label_lists import is_list
from tfm.data.readers.tables import ExtraCells, Row, Table, column_numbers, describe_columns
from tfm.errors import UserError
from tfm.runtime.console import counted, quoted, say, warn

# The names of each of the three columns.
_ROLES = tuple(
    re.compile(f"({names})s?[ _-]?(text|[0-2ab])?")
    for names in (
        "anchor|query|queries|question|title|premise|source|问题|标题|查询",
        "positive|pos|passage|paragraph|context|document|doc|answer|body|content|hypothesis|target|答案|段落|正文|正例",
        "(hard[ _-]?)?(negative|neg)|负例",
    )
)
_ANY_TEXT = re.compile(r"(text|sentence|sent|string|句子|文本)[ _-]?[0-3abc]?")


def read_matches(data: Any, asked: Columns) -> list[Example]:
    """An example's texts are the two that match, and then its hard negative if it has one."""
    if asked.label is not None or asked.ignored:
        raise UserError("texts that belong together have no labels; leave out --label-column and --ignore-label")
    examples = []
    for source, is_table in sources(data):
        if is_table:
            examples += _read_table(Table(source, asked.format), asked)
        else:
            examples += from_python(source, _of_tuple, "two texts that belong together, and perhaps one that does not")
    whole = [example for example in examples if all(map(str.strip, example.texts[:2]))]
    if halves := [example for example in examples if not all(map(str.strip, example.texts[:2]))]:
        if not whole:
            raise UserError(f"{halves[0].where()} and every row after it lack a text; check --text-columns")
        warn(
            f"{halves[0].where()} lacks one of its two texts, and is skipped "
            f"({counted(len(halves), 'row')} in all): {quoted(halves[0].texts[:2])}"
        )
    return [e._replace(texts=tuple(text for text in e.texts if text.strip())) for e in whole]


def _of_tuple(first: str, second: str, negative: str | None = None) -> tuple[tuple[str, ...], None]:
    return (first, second, "" if negative is None else negative), None


def _read_table(table: Table, asked: Columns) -> list[Example]:
    header, body, width = table_of_texts(table, asked, _is_name)
    top = header or max(body, key=lambda row: len(row.cells))
    columns = column_numbers(table, top, asked.text or (), "--text-columns") or _choose(table, header, top, body)
    if len(set(columns)) != len(columns) or len(columns) not in (2, 3):
        raise UserError("--text-columns takes two different columns, and a third if there are hard negatives")
    shown = [repr(header.cells[n]) if header else str(n) for n in columns]
    negatives = f", and {shown[2]} holds hard negatives" if len(shown) > 2 else ""
    say(f"{table}: {'' if header else 'no header; '}column {shown[0]} goes with {shown[1]}{negatives}")

    extra_cells, examples = ExtraCells(table, max(width, max(columns) + 1), allowed=bool(asked.text)), []
    for row in body:
        extra_cells.check(row)
        example = Example(tuple(map(row.cell, columns)), None, str(table), (row.line,))
        if any(text[:2] in ('["', "['", "[]") and is_list(text) for text in example.texts):
            raise UserError(f"{example.where()} has a list of texts in one cell; give a row for each")
        examples.append(example)
    return examples


def _is_name(cell: str) -> bool:
    return any(pattern.fullmatch(cell.casefold()) for pattern in (*_ROLES, _ANY_TEXT))


def _choose(table: Table, header: Row | None, top: Row, body: list[Row]) -> list[int]:
    names = [cell.casefold() for cell in header.cells] if header else [""] * len(top.cells)
    cells = {n: [row.cell(n) for row in body if row.cell(n)] for n in range(len(names))}
    counting = [str(n) for n in range(len(body) + 1)]
    used = [
        n
        for n in cells
        if cells[n] and not ID_NAME.fullmatch(names[n]) and cells[n] not in (counting[1:], counting[:-1])
    ]
    remedy = f"give --text-columns from {describe_columns(top)}"
    for n in used:
        if all(map(as_number, cells[n])) or (n == used[-1] and len(used) > 2 and len(set(cells[n])) <= len(body) // 10):
            raise UserError(
                f"column {n} of {table} looks like labels, and every row is taken for a match; "
                f"keep only the rows that match, and {remedy}"
            )
    by_role = [[n for n in used if role.fullmatch(names[n])] for role in _ROLES]
    if len(used) > 1 and all(len(found) == 1 for found in by_role[: len(used)]):
        return [number for (number,) in by_role[: len(used)]]
    if (len(used) == 2 and not by_role[2]) or (len(used) == 3 and (not header or by_role[2] == used[2:])):
        return used
    raise UserError(f"it is not plain which columns of {table} hold the texts that belong together; {remedy}")
