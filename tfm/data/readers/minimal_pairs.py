"""Minimal pairs: a sentence that is acceptable, and one much like it that is not."""

import re
from typing import Any

from tfm.data.readers.columns import ID_NAME
from tfm.data.readers.examples import Columns, Example, from_python, sources
from tfm.data.readers.headers import table_of_texts
from tfm.data.readers.tables import ExtraCells, Row, Table, column_numbers, describe_columns
from tfm.data.readers.text import require_short
from tfm.errors import UserError
from tfm.runtime.console import say

_ROLES = tuple(
    re.compile(f"(sent(ence)?[ _-]?)?({names})([ _-]?sent(ence)?)?")
    for names in (
        "good|grammatical|acceptable|correct|right|正确|正确句子|正句",
        "bad|ungrammatical|unacceptable|incorrect|wrong|错误|错误句子|病句",
    )
)
_ANY_TEXT = re.compile(r"(text|sentence|sent|句子)[ _-]?[0-2ab]")
_PARADIGMS = ("uid", "paradigm", "phenomenon")


def read_minimal_pairs(data: Any, asked: Columns) -> list[Example]:
    """An example's texts are the good sentence and the bad one. Its label is its paradigm, if it has one."""
    examples = []
    for source, is_table in sources(data):
        if is_table:
            examples += _read_table(Table(source, asked.format), asked)
        else:
            examples += from_python(source, lambda good, bad: ((good, bad), None), "a good sentence and a bad one")
    for example in examples:
        require_short(example.texts, example.where())
        if not all(map(str.strip, example.texts)):
            raise UserError(f"{example.where()} lacks one of its two sentences; complete it, or remove it if a title")
    return examples


def _read_table(table: Table, asked: Columns) -> list[Example]:
    header, body, width = table_of_texts(table, asked, _is_name)
    top = header or next((row for row in body if len(row.cells) >= width), body[0])
    names = [cell.casefold() for cell in header.cells] if header else [""] * width
    columns = column_numbers(table, top, asked.text or (), "--text-columns") or _choose(table, names, top, body)
    if len(set(columns)) != 2 or len(columns) != 2:
        raise UserError("--text-columns takes two different columns: the good sentence's, and then the bad one's")
    good, bad = (repr(header.cells[n]) if header else str(n) for n in columns)
    say(f"{table}: {'' if header else 'no header; '}column {good} has the good sentences, and {bad} the bad ones")

    paradigm = next((names.index(name) for name in _PARADIGMS if name in names), None)
    extra_cells, examples = ExtraCells(table, max(width, max(columns) + 1), allowed=bool(asked.text)), []
    for row in body:
        extra_cells.check(row)
        label = None if paradigm is None else row.cell(paradigm) or None
        examples.append(Example(tuple(map(row.cell, columns)), label, str(table), (row.line,)))
    return examples


def _is_name(cell: str) -> bool:
    return any(pattern.fullmatch(cell.casefold()) for pattern in (*_ROLES, _ANY_TEXT))


def _choose(table: Table, names: list[str], top: Row, body: list[Row]) -> list[int]:
    by_role = [[n for n, name in enumerate(names) if role.fullmatch(name)] for role in _ROLES]
    if all(len(found) == 1 for found in by_role):
        return [number for (number,) in by_role]
    texts = [
        n
        for n, name in enumerate(names)
        if not ID_NAME.fullmatch(name) and any(row.cell(n).strip("0123456789.-") for row in body)
    ]
    if len(texts) == 2 and not any(by_role):
        return texts
    raise UserError(
        f"it is not plain which columns of {table} hold the good sentence and the bad one; "
        f"give --text-columns from {describe_columns(top)}"
    )
