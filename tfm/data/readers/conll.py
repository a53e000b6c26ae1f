"""Tagged sentences: a word a line and a blank line between sentences, in columns or as CoNLL-U."""

import re
from collections.abc import Iterator
from itertools import groupby

from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.headers import find_header
from tfm.data.readers.tables import Row, column_numbers, describe_columns, read_rows, usual_width
from tfm.data.readers.text import first_lines, is_json, require_rereadable
from tfm.errors import UserError
from tfm.runtime.console import say
from tfm.runtime.paths import PathLike

_CONLL_U = Row(0, ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"])
_WORD_NAME = re.compile(r"words?|tokens?|form|text|char|字|词", re.IGNORECASE)
_TAG_NAME = re.compile(r"(ner|pos)?[ _]?(tags?|labels?)|ner|u?pos|标签", re.IGNORECASE)
_SENTENCE_NAME = re.compile(r"sent(ence)?[ _]?(#|id|idx|no|number)?", re.IGNORECASE)
_ID = re.compile(r"\d+([-.]\d+)?")


def read_conll(path: PathLike, asked: Columns) -> list[Example]:
    """An example's texts are its words, and its label their tags."""
    require_rereadable(path)
    if is_json(first_lines(path, 1)) and '"' in first_lines(path, 1)[0]:
        raise UserError(f"{path} is JSON; tagging reads CoNLL files, with a word and its tag on each line")
    rows = [Row(row.line, _trimmed(row.cells)) for row in read_rows(path, spaced=True)]
    width, _ = usual_width(row.cells for row in rows if row.cells and not row.cells[0].startswith("#"))
    rows = [Row(row.line, []) if row.cells[:1] == ["-DOCSTART-"] else row for row in _uncommented(rows, width)]
    filled = [row for row in rows if row.cells]
    if not filled:
        raise UserError(f"{path} is empty")
    if width < 2:
        raise UserError(f"{path}, line {filled[0].line}, has no tag; give a word and its tag on each line")

    header = _header(filled, asked)
    if header:
        say(f"{path}: line {header.line} is the header")
        rows, filled = ([row for row in some if row.line > header.line] for some in (rows, filled))
    numbered = width > 2 and sum(bool(_ID.fullmatch(row.cells[0])) for row in filled) > 0.9 * len(filled)
    names = header or (_CONLL_U if numbered and width == len(_CONLL_U.cells) else None)
    word, tag = _columns(path, names, filled, width, asked, numbered)

    examples = []
    for sentence in _sentences(rows, header):
        # In CoNLL-U, a range such as 3-4 and an empty node such as 5.1 are not words.
        words = [row for row in sentence if not (numbered and re.fullmatch(r"\d+[-.]\d+", row.cells[0]))]
        for row in words:
            if len(row.cells) != width:
                raise UserError(
                    f"{path}, line {row.line}, has {len(row.cells)} of the {width} columns that most have; "
                    "give a word and its tag, or remove it if a title"
                )
            if row.cells[tag] in ("", "_") and (not row.cells[tag] or names is _CONLL_U and tag == 3):
                raise UserError(f"{path}, line {row.line}, has an empty tag; fill it in")
        if words:
            texts, tags = (tuple(row.cells[column] for row in words) for column in (word, tag))
            examples.append(Example(texts, tags, str(path), [row.line for row in words]))
    if not examples:
        raise UserError(f"{path} has a header and no rows: the data is empty")
    return examples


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
        named = any(map(_WORD_NAME.fullmatch, row.cells)) and any(map(_TAG_NAME.fullmatch, row.cells))
        # The word "text" with the tag POS is no header if other words have that tag.
        return (
            named
            and row in rows[:4]
            and not any(other.cells[-1] == row.cells[-1] for other in rows if other is not row)
        )

    index = find_header(rows, asked.all, asked.header, is_known)
    if index is None or (not asked.header and _ID.fullmatch(rows[index].cells[0])):
        return None  # CoNLL-U's columns have names without a header
    return rows[index]


def _columns(
    path: PathLike, names: Row | None, rows: list[Row], width: int, asked: Columns, numbered: bool
) -> tuple[int, int]:
    top = names or next(row for row in rows if len(row.cells) == width)
    if asked.text and len(asked.text) > 1:
        raise UserError("for tagging, --text-columns takes one column: the words")
    words, tags = (
        [n for n, c in enumerate(top.cells) if names and kind.fullmatch(c)] for kind in (_WORD_NAME, _TAG_NAME)
    )
    (word,) = column_numbers(path, top, asked.text or words[:1] or [int(numbered)], "--text-columns")
    wanted = asked.label if asked.label is not None else tags[-1] if tags else width - 1
    (tag,) = column_numbers(path, top, [wanted], "--label-column")
    if word == tag:
        raise UserError("--text-columns and --label-column must be different columns")
    if width > 2 and asked.label is None:
        say(f"{path}: words are column {word} and tags column {tag}; --label-column picks from {describe_columns(top)}")
    return word, tag


def _sentences(rows: list[Row], header: Row | None) -> Iterator[list[Row]]:
    """A blank line ends a sentence, and so does a new value in a column that numbers the sentences."""
    column = (
        next((n for n, name in enumerate(header.cells) if _SENTENCE_NAME.fullmatch(name)), None) if header else None
    )
    keys, key = [], ""
    for row in rows:
        if column is not None:
            key = "".join(row.cells[column : column + 1]) or key
        keys.append(key if row.cells else None)
    for key_of_run, run in groupby(zip(keys, rows, strict=True), key=lambda pair: pair[0]):
        if key_of_run is not None:
            yield [row for _, row in run]
