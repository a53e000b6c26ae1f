"""Texts that belong together, such as a question and its passage, and perhaps a third that does not."""

import re
from typing import Any

from tfm.data.readers.columns import Column, Sheet, as_number, columns_in
from tfm.data.readers.examples import Columns, Example, from_python, sources
from tfm.data.readers.label_cells import is_list
from tfm.errors import UserError
from tfm.runtime.console import counted, quoted, warn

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
            examples += _read_table(source, asked)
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


def _read_table(data: Any, asked: Columns) -> list[Example]:
    sheet = Sheet.of_texts(data, asked, (*_ROLES, _ANY_TEXT))
    if not sheet.header:  # most rows may lack a hard negative
        sheet.top = max(sheet.body, key=lambda row: len(row.cells))
    texts = sheet.numbers(asked.text, "--text-columns") or _choose(sheet)
    if len(set(texts)) != len(texts) or len(texts) not in (2, 3):
        raise UserError("--text-columns takes two different columns, and a third if there are hard negatives")
    negatives = f", and {sheet.shown(texts[2])} holds hard negatives" if len(texts) > 2 else ""
    sheet.say(f"column {sheet.shown(texts[0])} goes with {sheet.shown(texts[1])}{negatives}")
    examples = [sheet.example(row, texts) for row in sheet.checked_rows(texts, chosen=bool(asked.text))]
    for example in examples:
        if any(text[:2] in ('["', "['", "[]") and is_list(text) for text in example.texts):
            raise UserError(f"{example.where()} has a list of texts in one cell; give a row for each")
    return examples


def _choose(sheet: Sheet) -> list[int]:
    rows = len(sheet.body)
    columns = columns_in(sheet.header, sheet.body, len((sheet.header or sheet.top).cells))
    used = [column for column in columns if column.cells and not _is_id(column, rows)]
    for column in used:
        is_last_of_few_values = column is used[-1] and len(used) > 2 and len(set(column.cells)) <= rows // 10
        if is_last_of_few_values or all(map(as_number, column.cells)):
            raise sheet.unclear(
                f"column {column.number} of the table looks like labels, and every row is taken for a match, "
                "so keep only the rows that match",
                "--text-columns",
            )
    numbers = [column.number for column in used]
    by_role = [[column.number for column in used if role.fullmatch(column.name)] for role in _ROLES]
    if len(used) > 1 and all(len(found) == 1 for found in by_role[: len(used)]):
        return [number for (number,) in by_role[: len(used)]]
    if (len(used) == 2 and not by_role[2]) or (len(used) == 3 and (not sheet.header or by_role[2] == numbers[2:])):
        return numbers
    raise sheet.unclear("it is not plain which columns hold the texts that belong together", "--text-columns")


def _is_id(column: Column, rows: int) -> bool:
    counting = [str(n) for n in range(rows + 1)]
    return column.is_named_as_id or column.cells in (counting[1:], counting[:-1])
