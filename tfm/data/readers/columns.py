"""Which row of a labelled table is its header, and which columns hold the texts and the label."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from tfm.data.readers.examples import Columns
from tfm.data.readers.headers import find_header
from tfm.data.readers.tables import KEYS_LINE, Row, Table, column_numbers, describe_columns
from tfm.data.sentences import HAN
from tfm.errors import UserError

SAMPLE = 2000  # the most rows that describe a column
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_LABEL_NAME = re.compile(
    r"(gold[ _]?)?labels?|class|category|sentiment|polarity|target|topic|intent|quality|is_duplicate"
    r"|score|rating|similarity|y|标签|类别|分类|分数|评分"
)
_TEXT_NAME = re.compile(
    r"(#\d )?(text|sentence|sent|question|string|premise|hypothesis|review|message|tweet|comment|content|query|passage"
    r"|title|body|文本|句子|内容|评论|标题|问题)[ _-]?[12ab]?"
)
_ANSWER_NAMES = ("answer", "answerkey", "correct", "答案")
ID_NAME = re.compile(r"(.*[ _-])?(id|idx|index|qid|uid|guid)\d?|no\.?|#|unnamed: \d+|__index_level_\d+__|编号|序号")
_NUMBERED_NAME = re.compile(r"(.*?)[ _-]?\d+|(.*[ _-]|)[a-z]|(.*[\u4e00-\u9fff])[a-z]")


def as_number(cell: str) -> str | None:
    """In ASCII, whichever keyboard typed it; or None if it is no number."""
    plain = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    return plain if _NUMBER.fullmatch(plain) else None


class Column(NamedTuple):
    number: int
    name: str
    cells: list[str]  # a sample of those that are not empty

    @property
    def numeric(self) -> bool:
        return sum(bool(as_number(cell)) for cell in self.cells) > 0.8 * len(self.cells)

    @property
    def words(self) -> float:
        """In a cell, on average. Two Han characters make about a word."""
        return sum(len(cell.split()) + len(HAN.findall(cell)) / 2 for cell in self.cells) / max(1, len(self.cells))

    @property
    def repeats(self) -> bool:
        return 2 * len(set(self.cells)) <= len(self.cells)

    @property
    def counts_rows(self) -> bool:
        return bool(ID_NAME.fullmatch(self.name)) or (
            len(self.cells) > 9 and all(map(str.isdecimal, self.cells)) and len(set(self.cells)) > 0.9 * len(self.cells)
        )


def labelled_header(rows: list[Row], asked: Columns, labels: Collection[str]) -> int | None:
    """Its index in `rows`, none of which is blank. `labels` are the classes that a model already knows."""

    def is_known(row: Row) -> bool:
        names = [cell.casefold() for cell in row.cells]
        return _has(_LABEL_NAME, names) and _has(_TEXT_NAME, names)

    return find_header(rows, asked.all, asked.header, is_known, partial(_stands_out, labels=labels))


def choose_columns(
    table: Table,
    header: Row | None,
    body: list[Row],
    width: int,
    asked: Columns,
    numeric: bool,
    most_texts: int | None = None,
) -> tuple[list[int], int]:
    """The numbers of the text columns and of the label's. `numeric` says that the label is a number."""
    top = header or next(row for row in body if len(row.cells) >= width)
    texts = column_numbers(table, top, asked.text or (), "--text-columns")
    labels = column_numbers(table, top, () if asked.label is None else [asked.label], "--label-column")
    if len({*texts, *labels}) < len(texts) + len(labels):
        raise UserError("--text-columns and --label-column must all be different columns")
    free = [column for column in _columns(header, body, width) if column.number not in texts + labels]
    if header and header.line == KEYS_LINE:
        free = _unnested(free)
    # Of a table that has no column to spare, none is an id or an empty margin.
    spare = len(free) - (not texts) - (not labels)
    sparse = 1 if most_texts else min(len(body), SAMPLE) / 2
    idle = [c for c in free if len(c.cells) < sparse or c.counts_rows]
    idle = [column for column in idle if not _LABEL_NAME.fullmatch(column.name)]
    if spare > 0 or any(ID_NAME.fullmatch(column.name) for column in idle):
        free = [column for column in free if column not in idle]
    if most_texts and not labels:
        labels = [column.number for column in free if column.name in _ANSWER_NAMES]
    labels = labels or _label_columns(free, numeric, bool(texts))
    if len(labels) != 1:
        raise UserError(
            f"{table}, line {max(top.line, 1)}: no column is plainly the label; "
            f"give --label-column from {describe_columns(top)}"
        )
    free = [column for column in free if column.number not in labels]
    if most_texts and not texts:
        texts = [column.number for column in free] if len(free) <= most_texts and _all_alike(free) else []
    else:
        texts = texts or _text_columns(free)
    if not texts:
        raise UserError(
            f"{table}, line {max(top.line, 1)}: it is not plain which columns hold the text; "
            f"give --text-columns from {describe_columns(top)}"
        )
    return texts, labels[0]


def _unnested(columns: list[Column]) -> list[Column]:
    """Nested fields go by their last names, unless the outer ones have a text and a label."""
    outer = [column for column in columns if "." not in column.name]
    names = [column.name for column in outer]
    if _has(_TEXT_NAME, names) and _has(_LABEL_NAME, names):
        return outer
    return [column._replace(name=column.name.rpartition(".")[2]) for column in columns]


def _all_alike(columns: list[Column]) -> bool:
    """Whether all but the first look like choices, and none like a row's id or its source."""
    choices, stems = columns[1:], defaultdict(list)
    for column in choices:
        if match := _NUMBERED_NAME.fullmatch(column.name):
            stems[match[match.lastindex or 1]].append(column)
    if (numbered := max(map(len, stems.values()), default=0)) > 1:
        return numbered == len(choices)
    phrases = [column.words > 1.5 for column in choices if len(column.cells) > 9]
    single_words = [column.words <= 1 for column in choices if len(column.cells) > 9]
    return not (any(phrases) and any(single_words))


def _has(pattern: re.Pattern[str], names: Sequence[str]) -> bool:
    return any(map(pattern.fullmatch, names))


def _columns(header: Row | None, body: list[Row], width: int) -> list[Column]:
    sample = [body[n * len(body) // SAMPLE] for n in range(SAMPLE)] if len(body) > SAMPLE else body
    names = [cell.casefold() for cell in header.cells] if header else []
    return [
        Column(n, "".join(names[n : n + 1]), [cell for row in sample for cell in row.cells[n : n + 1] if cell])
        for n in range(width)
    ]


def _stands_out(first: Row, body: list[Row], labels: Collection[str]) -> bool:
    """Whether a row is unlike those below it, as a header of names that we do not know is."""
    cells = [cell.casefold() for cell in first.cells]
    if cells == [str(n) for n in range(len(cells))]:  # what pandas writes for columns with no names
        return True
    if any(as_number(cell) or cell in labels for cell in first.cells):
        return False
    columns = [column for column in _columns(first, body, len(cells)) if column.cells and column.name]
    if any(cell and row.cells[n : n + 1] == [cell] for n, cell in enumerate(first.cells) for row in body):
        return False
    brief = all(Column(0, "", [cell]).words <= 4 and not cell.endswith((".", "!", "。", "！")) for cell in cells)
    named = _has(_LABEL_NAME, cells) or _has(_TEXT_NAME, cells)
    return any(column.numeric for column in columns) or (brief and (named or any(c.repeats for c in columns)))


def _label_columns(free: list[Column], numeric: bool, texts_known: bool) -> list[int]:
    named = [column for column in free if _LABEL_NAME.fullmatch(column.name) and (column.numeric or not numeric)]
    if named:
        return [column.number for column in [column for column in named if column.name == "label"] or named]
    if texts_known and len(free) == 1:
        return [free[0].number]
    unnamed = [column for column in free if not _TEXT_NAME.fullmatch(column.name)]
    if numeric:
        return [column.number for column in unnamed if column.numeric]
    short = [column for column in unnamed if column.words < 3.5]
    tests = (lambda c: c.repeats and len(set(c.cells)) > 1, lambda c: c.repeats, lambda c: c.words <= 1, lambda c: True)
    found = next((found for test in tests if (found := [column for column in short if test(column)])), [])
    if len(free) == 2 and len(found) != 1:
        sizes = [len(set(column.cells)) for column in free]
        found = [free[sizes.index(min(sizes))]] if sizes[0] != sizes[1] else []
    return [column.number for column in found] if len(free) > 1 else []


def _text_columns(free: list[Column]) -> list[int]:
    """One or two, or none if that is not plain."""
    if len(free) == 1:
        return [free[0].number]
    found = [c for c in free if _TEXT_NAME.fullmatch(c.name) or (not c.numeric and (c.words >= 3 or not c.repeats))]
    alike = len({(bool(_TEXT_NAME.fullmatch(column.name)), column.words >= 3) for column in found}) == 1
    named = all(_TEXT_NAME.fullmatch(column.name) for column in found)
    return [column.number for column in found] if len(found) <= 2 and (alike or named) else []
