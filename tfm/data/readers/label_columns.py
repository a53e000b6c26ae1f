"""Which row of a labelled table is its header, and which columns hold the texts and the label."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial

from tfm.data.readers.columns import Column, Sheet, as_number, columns_in, find_header
from tfm.data.readers.examples import Columns
from tfm.data.readers.labelling_tools import BOOKKEEPING, mark_columns
from tfm.data.readers.tables import KEYS_LINE, Row
from tfm.errors import UserError
from tfm.runtime.console import warn

SAMPLE = 2000  # the most rows that describe a column
LABEL_NAME = re.compile(
    r"(gold[ _]?)?labels?|class|category|sentiment|polarity|target|topic|intent|quality|is_duplicate"
    r"|score|rating|similarity|y|标签|类别|分类|分数|评分"
)
TEXT_NAME = re.compile(
    r"(#\d )?(text|sentence|sent|question|string|premise|hypothesis|review|message|tweet|comment|content|query|passage"
    r"|title|body|文本|句子|内容|评论|标题|问题)[ _-]?[12ab]?"
)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[+-][\d:]+)?)?")
_ANSWER_NAMES = ("answer", "answerkey", "correct", "答案")
_NUMBERED_NAME = re.compile(r"(.*?)[ _-]?\d+|(.*[ _-]|)[a-z]|(.*[\u4e00-\u9fff])[a-z]")


def labelled_header(rows: list[Row], asked: Columns, labels: Collection[str]) -> int | None:
    """Its index in `rows`, none of which is blank. `labels` are the classes that a model already knows."""

    def is_known(row: Row) -> bool:
        return _has(LABEL_NAME, row.names) and _has(TEXT_NAME, row.names)

    return find_header(rows, asked.all, asked.header, is_known, partial(stands_out, labels=labels))


def choose_columns(sheet: Sheet, asked: Columns, numeric: bool, most_texts: int | None) -> tuple[list[int], int]:
    """The numbers of the text columns and of the label's. `numeric` says that the label is a number."""
    texts = sheet.numbers(asked.text, "--text-columns")
    labels = sheet.numbers(() if asked.label is None else [asked.label], "--label-column")
    if len({*texts, *labels}) < len(texts) + len(labels):
        raise UserError("--text-columns and --label-column must all be different columns")
    sample = _sample(sheet.body)
    free = [column for column in columns_in(sheet.header, sample, sheet.width) if column.number not in texts + labels]
    if sheet.top.line == KEYS_LINE:
        free = _unnested(free)
    # Of a table that has no column to spare, none is an id or an empty margin.
    spare = len(free) - (not texts) - (not labels)
    idle = [column for column in free if _is_idle(column, fewest=1 if most_texts else len(sample) / 2)]
    if spare > 0 or any(column.is_named_as_id for column in idle):
        free = [column for column in free if column not in idle]
    if most_texts and not labels:
        labels = [column.number for column in free if column.name in _ANSWER_NAMES]
    marks = [] if labels or numeric or most_texts else mark_columns(free)
    labels = labels or _label_columns(free, numeric, bool(texts))
    if set(labels) & set(marks) and sheet.top.names[labels[0]] not in ("label", "labels"):
        doubt = f"{len(marks)} columns have only 0 or 1, and --multi-label would make a label of each"
        if len(labels) > 1:
            raise sheet.unclear(doubt, "that or --label-column")
        warn(f"{sheet.table}: only {sheet.shown(labels[0])} is learned, though {doubt}")
    if len(labels) != 1:
        raise sheet.unclear("no column is plainly the label", "--label-column")
    free = [column for column in free if column.number not in labels]
    if most_texts and not texts:
        texts = [column.number for column in free] if len(free) <= most_texts and _all_alike(free) else []
    else:
        texts = texts or _text_columns(free)
    if not texts:
        raise sheet.unclear("it is not plain which columns hold the text", "--text-columns")
    return texts, labels[0]


def choose_marks(sheet: Sheet, asked: Columns) -> tuple[list[int], list[int]]:
    """The text columns, and those that each mark one label. It gives none if the table has a column of labels."""
    texts = sheet.numbers(asked.text, "--text-columns")
    columns = columns_in(sheet.header, _sample(sheet.body), sheet.width)
    free = [column for column in columns if column.number not in texts]
    marks = mark_columns([column for column in free if not column.is_named_as_id and column.name not in BOOKKEEPING])
    others = [column for column in free if column.number not in marks]
    if not marks or any(map(_may_list_labels, others)):
        return [], []
    if not (texts := texts or likely_texts(others)):
        raise sheet.unclear("it is not plain which columns hold the text", "--text-columns")
    return texts, marks


def _may_list_labels(column: Column) -> bool:
    is_named = LABEL_NAME.fullmatch(column.name) and not column.numeric
    return bool(is_named) or column.name in ("label", "labels", "tags", "topics", "categories")


def likely_texts(columns: list[Column], most: int = 2) -> list[int]:
    """Among columns of which none is needed for a label. It gives none if that is not plain."""
    columns = [column._replace(name=column.name.rpartition(".")[2]) for column in columns]
    free = [column for column in columns if not _is_idle(column, 1) and not LABEL_NAME.fullmatch(column.name)]
    named = [column.number for column in free if TEXT_NAME.fullmatch(column.name)]
    named = named or [column.number for column in columns if TEXT_NAME.fullmatch(column.name)]  # empty so far
    wordy = [column.number for column in free if column.words >= 3]
    return next((found for found in (named, wordy, _text_columns(free or columns)) if 0 < len(found) <= most), [])


def _is_idle(column: Column, fewest: float) -> bool:
    """Whether it has under so many cells, or only tells the rows apart, or says who labelled them and when."""
    cells = column.cells
    if column.name in BOOKKEEPING or (cells and all(map(_MOMENT.fullmatch, cells))):
        return True
    counts_rows = len(cells) > 9 and all(map(str.isdecimal, cells)) and len(set(cells)) > 0.9 * len(cells)
    return not LABEL_NAME.fullmatch(column.name) and (len(cells) < fewest or column.is_named_as_id or counts_rows)


def _unnested(columns: list[Column]) -> list[Column]:
    """Nested fields go by their last names, unless the outer ones have a text and a label."""
    outer = [column for column in columns if "." not in column.name]
    names = [column.name for column in outer]
    if _has(TEXT_NAME, names) and _has(LABEL_NAME, names):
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


def _sample(rows: list[Row]) -> list[Row]:
    return [rows[n * len(rows) // SAMPLE] for n in range(SAMPLE)] if len(rows) > SAMPLE else rows


def stands_out(first: Row, body: list[Row], labels: Collection[str]) -> bool:
    """Whether a row is unlike those below it, as a header of names that we do not know is."""
    cells = first.names
    if cells == [str(n) for n in range(len(cells))]:  # what pandas writes for columns with no names
        return True
    if any(as_number(cell) or cell in labels for cell in first.cells):
        return False
    columns = [column for column in columns_in(first, _sample(body), len(cells)) if column.cells and column.name]
    if any(cell and row.cell(n) == cell for n, cell in enumerate(first.cells) for row in body):
        return False
    brief = all(Column(0, "", [cell]).words <= 4 and not cell.endswith((".", "!", "。", "！")) for cell in cells)
    named = _has(LABEL_NAME, cells) or _has(TEXT_NAME, cells)
    return any(column.numeric for column in columns) or (brief and (named or any(c.repeats for c in columns)))


def _label_columns(free: list[Column], numeric: bool, texts_known: bool) -> list[int]:
    named = [column for column in free if LABEL_NAME.fullmatch(column.name) and (column.numeric or not numeric)]
    if named:
        return [column.number for column in [column for column in named if column.name == "label"] or named]
    if texts_known and len(free) == 1:
        return [free[0].number]
    unnamed = [column for column in free if not TEXT_NAME.fullmatch(column.name)]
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
    found = [c for c in free if TEXT_NAME.fullmatch(c.name) or (not c.numeric and (c.words >= 3 or not c.repeats))]
    alike = len({(bool(TEXT_NAME.fullmatch(column.name)), column.words >= 3) for column in found}) == 1
    named = all(TEXT_NAME.fullmatch(column.name) for column in found)
    return [column.number for column in found] if len(found) <= 2 and (alike or named) else []
