"""Tagged sentences: a word a line and a blank line between sentences, in columns or as CoNLL-U."""

import ast
import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from tfm.data.readers.columns import TOP_ROWS, column_numbers, describe_columns, find_header
from tfm.data.readers.delimited import usual_width
from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.files import file_kind, is_path
from tfm.data.readers.label_cells import class_names, naming
from tfm.data.readers.labelling_tools import as_exported_rows
from tfm.data.readers.records import as_cell
from tfm.data.readers.tables import KEYS_LINE, Row, Table
from tfm.data.readers.text import first_lines, is_json
from tfm.errors import UserError
from tfm.runtime.console import say
from tfm.tasks.tag.spans import has_spans, read_spans

_CONLL_U = Row(0, ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"])
_WORD_NAME = re.compile(r"words?|tokens?|form|text|char|字|词", re.IGNORECASE)
_TAG_NAME = re.compile(r"(ner|pos)?[ _]?(tags?|labels?)|ner|u?pos|标签", re.IGNORECASE)
_SENTENCE_NAME = re.compile(r"sent(ence)?[ _]?(#|id|idx|no|number)?", re.IGNORECASE)
_LIST_OF_TEXTS = re.compile(r"""\[["'].+["']\]""", re.DOTALL)
_ID = re.compile(r"\d+([-.]\d+)?")


def read_conll(data: Any, asked: Columns) -> list[Example]:
    """An example's texts are its words, and its label their tags."""
    spaced = not (is_path(data) and file_kind(data) == "text" and _is_json(data, asked.format.encoding))
    table = Table(data, asked.format, spaced, revise=as_exported_rows)
    rows = [Row(row.line, _trimmed(row.cells)) for row in table]
    if any(map(has_spans, rows)):
        return read_spans(table, asked)
    if examples := _of_lists(data, table, rows, asked):
        return examples
    width, _ = usual_width(row.cells for row in rows if row.cells and not row.cells[0].startswith("#"))
    rows = [Row(row.line, []) if row.cells[:1] == ["-DOCSTART-"] else row for row in _uncommented(rows, width)]
    filled = [row for row in rows if row.cells]
    if not filled:
        raise UserError(f"{table} is empty")
    if width < 2:
        raise UserError(f"{table}, line {filled[0].line}, has no tag; give a word and its tag on each line")

    header = _header(filled, asked)
    if header:
        if header.line != KEYS_LINE:
            say(f"{table}: line {header.line} is the header")
        rows, filled = ([row for row in some if row.line > header.line] for some in (rows, filled))
    numbered = width > 2 and sum(bool(_ID.fullmatch(row.cells[0])) for row in filled) > 0.9 * len(filled)
    names = header or (_CONLL_U if numbered and width == len(_CONLL_U.cells) else None)
    word, tag = _columns(table, names, filled, width, asked, numbered)

    sentence_column = next(iter(_named(_SENTENCE_NAME, header)), None)
    if table.records and sentence_column is None and all(row.cells for row in rows):
        raise UserError(f"{table} does not say where sentences end; give it a column named sentence")
    examples = []
    for sentence in _sentences(rows, sentence_column):
        # In CoNLL-U, a range such as 3-4 and an empty node such as 5.1 are not words.
        words = [row for row in sentence if not (numbered and re.fullmatch(r"\d+[-.]\d+", row.cells[0]))]
        for row in words:
            if len(row.cells) != width:
                raise UserError(
                    f"{table}, line {row.line}, has {len(row.cells)} of the {width} columns that most have; "
                    "give a word and its tag, or remove it if a title"
                )
            if row.cells[tag] in ("", "_") and (not row.cells[tag] or names is _CONLL_U and tag == 3):
                raise UserError(f"{table}, line {row.line}, has an empty tag; fill it in")
        if words:
            texts, tags = (tuple(row.cells[column] for row in words) for column in (word, tag))
            examples.append(Example(texts, tags, str(table), [row.line for row in words]))
    if not examples:
        raise UserError(f"{table} has a header and no rows: the data is empty")
    return _with_class_names(examples, data, header, tag, asked)


def _with_class_names(
    examples: list[Example], data: Any, header: Row | None, tag: int, asked: Columns
) -> list[Example]:
    classes = class_names(data, header.cell(tag)) if header else []
    names = naming(classes, {tag for example in examples for tag in example.label}, asked.known)
    return [example._replace(label=tuple(names.get(tag, tag) for tag in example.label)) for example in examples]


def _is_json(path: Any, encoding: str | None) -> bool:
    """A bracket may also be a word."""
    start = " ".join(first_lines(path, 3, encoding))
    return bool(re.match(r'\s*\[?\s*\{\s*"', start)) and is_json([start])


def _of_lists(data: Any, table: Table, rows: list[Row], asked: Columns) -> list[Example]:
    """From a table with a sentence in each row, as a list of words and a list of tags. Otherwise none."""
    rows = [row for row in rows if row.cells]
    first = next((n for n, row in enumerate(rows[:TOP_ROWS]) if any(map(_LIST_OF_TEXTS.fullmatch, row.cells))), None)
    if first is None:
        return []
    header = next((row for row in reversed(rows[:first]) if "[]" not in row.cells), None)
    body = [row for row in rows if header is None or row.line > header.line]
    word, tag = _columns(table, header, body, len((header or body[0]).cells), asked, numbered=False)
    examples = []
    for row in body:
        try:
            words, tags = (_as_list(row.cells[column]) for column in (word, tag))
            if len(words) != len(tags) or not all(isinstance(x, str) for x in words) or not all(map(as_cell, tags)):
                raise ValueError
        except (ValueError, SyntaxError, IndexError, RecursionError, MemoryError):
            raise UserError(
                f"{table}, line {row.line}, has no list of words and list of as many tags, with commas between them"
            ) from None
        if words:
            examples.append(Example(tuple(words), tuple(map(str, tags)), str(table), (row.line,)))
    return _with_class_names(examples, data, header, tag, asked)


def _as_list(cell: str) -> list[Any]:
    """As JSON or Python writes one. NumPy leaves out the commas, and Python would join its strings."""
    try:
        value = json.loads(cell)
    except ValueError:
        value = ast.literal_eval(cell)
        if repr(value).replace(" ", "") != cell.replace(" ", ""):
            raise
    if not isinstance(value, list):
        raise ValueError
    return value


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells = cells[:-1]
    return cells


def _uncommented(rows: list[Row], width: int) -> Iterator[Row]:
    """A comment stands above a sentence, and is not shaped like a word's line: `#` and `#tags` can be words."""
    inside = False
    for row in rows:
        marked = bool(row.cells) and row.cells[0].startswith("#")
        if inside or not marked or (len(row.cells) == width and "=" not in row.cells[1:] and row.cells[0][:2] != "# "):
            inside = bool(row.cells)
            yield row


def _header(rows: list[Row], asked: Columns) -> Row | None:
    def is_known(row: Row) -> bool:
        may_be = bool(_named(_WORD_NAME, row) and _named(_TAG_NAME, row)) and row in rows[:4]
        # The word "text" with the tag POS is no header if other words have that tag.
        return may_be and not any(other.cells[-1] == row.cells[-1] for other in rows if other is not row)

    index = find_header(rows, asked.all, asked.header, is_known)
    if index is None or (not asked.header and _ID.fullmatch(rows[index].cells[0])):
        return None  # CoNLL-U's columns have names without a header
    return rows[index]


def _named(pattern: re.Pattern[str], header: Row | None) -> list[int]:
    return [n for n, name in enumerate(header.cells) if pattern.fullmatch(name)] if header else []


def _columns(
    table: Table, names: Row | None, rows: list[Row], width: int, asked: Columns, numbered: bool
) -> tuple[int, int]:
    top = names or next(row for row in rows if len(row.cells) == width)
    if asked.text and len(asked.text) > 1:
        raise UserError("for tagging, --text-columns takes one column: the words")
    words, tags = _named(_WORD_NAME, names), _named(_TAG_NAME, names)
    (word,) = column_numbers(table, top, asked.text or words[:1] or [int(numbered)], "--text-columns")
    wanted = asked.label if asked.label is not None else tags[-1] if tags else width - 1
    (tag,) = column_numbers(table, top, [wanted], "--label-column")
    if word == tag:
        raise UserError("--text-columns and --label-column must be different columns")
    if width > 2 and asked.label is None:
        say(
            f"{table}: words are column {word} and tags column {tag}; --label-column picks from {describe_columns(top)}"
        )
    return word, tag


def _sentences(rows: list[Row], column: int | None) -> Iterator[list[Row]]:
    """A blank line ends a sentence, and so does a new value in the `column` that numbers the sentences."""
    keys, key = [], ""
    for row in rows:
        if column is not None:
            key = row.cell(column) or key
        keys.append(key if row.cells else None)
    for key_of_run, run in groupby(zip(keys, rows, strict=True), key=lambda pair: pair[0]):
        if key_of_run is not None:
            yield [row for _, row in run]
