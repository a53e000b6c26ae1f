"""Tagged sentences from a table of texts with character spans, as doccano and Label Studio save them."""

import re
from bisect import bisect_left
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from tfm.data.readers.columns import Sheet, columns_in, find_header
from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.label_cells import parsed_cell
from tfm.data.readers.label_columns import TEXT_NAME, likely_texts
from tfm.data.readers.records import field_name
from tfm.data.readers.tables import Row, Table
from tfm.data.readers.tags import OUTSIDE
from tfm.errors import UserError
from tfm.tasks.tag.splitting import words_between

# A list that starts with [start, end, label], or with an object that has a start.
_SPANS = re.compile(r"""\[\s*([\[(]\s*\d+\s*,\s*\d+\s*,|\{[^{}]*["']start(_offset)?["']\s*:)""", re.IGNORECASE)


class Span(NamedTuple):
    start: int
    end: int
    label: str


def has_spans(row: Row) -> bool:
    return any(map(_SPANS.match, row.cells))


def read_spans(table: Table, asked: Columns) -> list[Example]:
    rows = table.filled_rows()

    def is_known(row: Row) -> bool:
        return not has_spans(row) and not row.may_be_title and any(map(TEXT_NAME.fullmatch, row.names))

    def stands_out(row: Row, below: list[Row]) -> bool:
        return all(row.cells) and not any(cell.startswith("[") for cell in row.cells)

    sheet = Sheet.parted(table, rows, find_header(rows, asked.all, asked.header, is_known, stands_out))
    text_column, span_column = _columns(sheet, asked)
    sheet.say(f"the text is in column {sheet.shown(text_column)}, and its spans in {sheet.shown(span_column)}")
    # Offsets count the spaces at the ends of a cell.
    texts = {row.line: row.cell(text_column) for row in table.verbatim()}
    examples = []
    for row in sheet.checked_rows([text_column, span_column], chosen=bool(asked.text) and asked.label is not None):
        example = sheet.example(row, ())
        text = texts[row.line] if texts[row.line].strip() == row.cell(text_column) else row.cell(text_column)
        spans = _spans(row.cell(span_column), text, example.where())
        if words := words_between(text, {edge for span in spans for edge in span[:2]}):
            tags = _tags([word.start for word in words], spans)
            examples.append(example._replace(texts=words, label=tags))
    if not examples:
        raise UserError(f"{table} has no text in column {sheet.shown(text_column)}; check --text-columns")
    return examples


def _columns(sheet: Sheet, asked: Columns) -> tuple[int, int]:
    columns = columns_in(sheet.header, sheet.body, sheet.width)
    with_spans = [column.number for column in columns if any(map(_SPANS.match, column.cells))]
    spans = with_spans if asked.label is None else sheet.numbers([asked.label], "--label-column")
    if len(spans) != 1:
        raise sheet.unclear("several columns have spans", "--label-column")
    others = [column for column in columns if not all(cell.startswith("[") for cell in column.cells)]
    texts = sheet.numbers(asked.text, "--text-columns") or likely_texts(others, most=1)
    if len(texts) != 1:
        raise sheet.unclear("it is not plain which one column holds the text", "--text-columns")
    return texts[0], spans[0]


def _spans(cell: str, text: str, where: str) -> list[Span]:
    """In the order of the text."""
    given = parsed_cell(cell, where) if cell else []
    try:
        spans = sorted({_span(item, text) for item in given})
    except (ValueError, TypeError, KeyError):
        raise UserError(f"{where} has a span that is not a start, an end and one label: {cell[:80]}") from None
    for span in spans:
        if not 0 <= span.start < span.end <= len(text):
            raise UserError(f"{where} has a span of {span.label!r} that is not in its text of {len(text)} characters")
    for first, second in pairwise(spans):
        if second.start < first.end:
            shown = " and ".join(repr(text[start:end][:40]) for start, end, _ in (first, second))
            raise UserError(f"{where} has spans that overlap, {shown}; a word can have only one tag, so keep one")
    return spans


def _span(item: Any, text: str) -> Span:
    if not isinstance(item, Mapping):
        start, end, label = item
        return Span(int(start), int(end), str(label).strip())
    fields = {field_name(name).removesuffix("_offset"): value for name, value in item.items()}
    (label,) = fields.get("labels") or [fields["label"]]
    start, end, quoted = int(fields["start"]), int(fields["end"]), fields.get("text")
    if quoted and text[start:end] != quoted:  # a browser counts an emoji as two characters
        places = [match.start() for match in re.finditer(re.escape(quoted), text)]
        start = min(places, key=lambda place: abs(place - start), default=-1)
        end = start + len(quoted)
    return Span(start, end, str(label).strip())


def _tags(starts: list[int], spans: list[Span]) -> tuple[str, ...]:
    """Of the words that start at these places."""
    tags = [OUTSIDE] * len(starts)
    for span in spans:
        inside = range(bisect_left(starts, span.start), bisect_left(starts, span.end))
        for place in inside:
            tags[place] = f"{'B' if place == inside.start else 'I'}-{span.label}"
    return tuple(tags)
