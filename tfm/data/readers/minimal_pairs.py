"""Minimal pairs: a sentence that is acceptable, and one much like it that is not."""

import re
from typing import Any

from tfm.data.readers.columns import Sheet, columns_in
from tfm.data.readers.examples import Columns, Example, from_python, sources
from tfm.data.readers.text import require_short
from tfm.errors import UserError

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
            examples += _read_table(source, asked)
        else:
            examples += from_python(source, lambda good, bad: ((good, bad), None), "a good sentence and a bad one")
    for example in examples:
        require_short(example.texts, example.where())
        if not all(map(str.strip, example.texts)):
            raise UserError(f"{example.where()} lacks one of its two sentences; complete it, or remove it if a title")
    return examples


def _read_table(data: Any, asked: Columns) -> list[Example]:
    sheet = Sheet.of_texts(data, asked, (*_ROLES, _ANY_TEXT))
    texts = sheet.numbers(asked.text, "--text-columns") or _choose(sheet)
    if len(set(texts)) != 2 or len(texts) != 2:
        raise UserError("--text-columns takes two different columns: the good sentence's, and then the bad one's")
    good, bad = map(sheet.shown, texts)
    sheet.say(f"column {good} has the good sentences, and {bad} the bad ones")
    names = sheet.header.names if sheet.header else []
    paradigm = next((names.index(name) for name in _PARADIGMS if name in names), None)
    rows = sheet.checked_rows(texts, chosen=bool(asked.text))
    return [sheet.example(row, texts, None if paradigm is None else row.cell(paradigm) or None) for row in rows]


def _choose(sheet: Sheet) -> list[int]:
    columns = columns_in(sheet.header, sheet.body, len(sheet.header.cells) if sheet.header else sheet.width)
    by_role = [[column.number for column in columns if role.fullmatch(column.name)] for role in _ROLES]
    if all(len(found) == 1 for found in by_role):
        return [number for (number,) in by_role]
    texts = [c.number for c in columns if not c.is_named_as_id and any(cell.strip("0123456789.-") for cell in c.cells)]
    if len(texts) == 2 and not any(by_role):
        return texts
    raise sheet.unclear("it is not plain which columns hold the good sentence and the bad one", "--text-columns")
