"""Examples from a table of texts and labels."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tfm.data.readers.class_names import NO_CLASS, class_names, naming, numbers_in, with_names
from tfm.data.readers.columns import as_number, choose_columns, labelled_header
from tfm.data.readers.delimited import usual_width
from tfm.data.readers.examples import Columns, Example, from_python, sources, without_ignored
from tfm.data.readers.headers import TOP_ROWS, below_header
from tfm.data.readers.label_lists import is_list
from tfm.data.readers.tables import KEYS_LINE, ExtraCells, Row, Table
from tfm.errors import UserError
from tfm.runtime.console import counted, say, warn

# Where a training file had its columns, as JSON: `width`, `numbers` and `names`, the label's last.
# `chosen` says that the user named them all, and `classes` holds the names of numbered labels, if it gave any.
Layout = dict[str, Any]
_TOTAL = re.compile("(grand )?totals?:?|合计|总计", re.IGNORECASE)


def read_all(
    data: Any,
    asked: Columns,
    earlier: Layout | None,
    make: Callable[..., tuple[Sequence[str], Any]],
    form: str,
    **options: Any,
) -> tuple[list[Example], Layout | None]:
    """From any number of tables, each as `read_labelled` reads it; or from tuples, as `from_python` does."""
    examples: list[Example] = []
    first = None
    for source, is_table in sources(data):
        if is_table:
            found, layout = read_labelled(source, asked, earlier=first or earlier, **options)
            examples, first = examples + found, first or layout
        else:
            rows = without_ignored(source, _last_item, asked.ignored, "the given examples")
            examples += from_python(rows, make, form)
    return examples, first


def _last_item(row: Any) -> Any:
    """Its label. A row of another form is kept, to be refused with its number."""
    return row[-1] if isinstance(row, Sequence | np.ndarray) and len(row) else row


def read_labelled(
    data: Any,
    asked: Columns,
    numeric: bool,
    earlier: Layout | None = None,
    labels: Collection[str] = (),
    spaced: bool = False,
    most_texts: int | None = None,
    any_label: bool = False,
) -> tuple[list[Example], Layout]:
    """A label is a string, or a float if `numeric`. A file that is laid out as `earlier` is read in the same way.

    With `most_texts`, all the columns that are neither the label nor an id are texts, up to that many. With
    `any_label`, it is a class: a number gets the name that the table has for it, and a label that is empty or a list
    is left to the caller.
    """
    table = Table(data, asked.format, spaced)
    rows = [row for row in table if not row.blank]
    chosen = (bool(asked.text) and asked.label is not None) or bool(earlier and earlier.get("chosen"))
    if not rows:
        raise UserError(f"{table} is empty")
    if earlier_names := _earlier_names(rows, asked, earlier):
        asked = _filled(asked, earlier_names)
    place = labelled_header(rows, asked, labels)
    header, body = (None, rows) if place is None else (rows[place], below_header(table, rows, place))
    width = max(usual_width(row.cells for row in rows)[0], len(header.cells) if header else 0)
    if earlier and not header and width == earlier["width"] > len(earlier["numbers"]):
        asked = _filled(asked, earlier["numbers"])
    header = header and header._replace(cells=header.cells + [""] * (width - len(header.cells)))
    texts, label = choose_columns(table, header, body, width, asked, numeric, most_texts)
    if earlier and not header and not asked.text and sorted(earlier["numbers"][:-1]) == texts:
        texts = earlier["numbers"][:-1]  # nothing in a file tells which of a pair comes first

    shown = [repr(header.cells[n]) if header and header.cells[n] else str(n) for n in (*texts, label)]
    found = "no header; "
    if header:
        found = "" if header.line == KEYS_LINE else f"line {header.line} is the header; "
    say(f"{table}: {found}the text is in column {' and '.join(shown[:-1])}, and the label in {shown[-1]}")
    extra_cells = ExtraCells(table, width, allowed=chosen)
    for row in body:
        extra_cells.check(row)
    body = without_ignored(body, lambda row: row.cell(label), asked.ignored, table)
    examples = [_example(table, row, texts, label) for row in body]
    classes = class_names(data, header.cells[label]) if any_label and header else []
    examples, classes = _with_class_names(examples, classes, earlier, asked)
    examples = _with_text(examples if any_label else [_with_one_label(example, numeric) for example in examples])
    unnamed = [n for n, name in enumerate(header.cells) if not name and n > max(*texts, label)] if header else []
    if stray := [row for row in body if any(any(row.cells[n : n + 1]) for n in unnamed)]:
        warn(
            f"{table}, line {stray[0].line}, has text under no column name, which is not read ({len(stray)} in all): "
            f"{next(filter(None, map(stray[0].cell, unnamed)))[:60]!r}"
        )
    numbers = [*texts, label]
    if len(texts) == 2 and (halves := [example for example in examples if not all(example.texts)]):
        warn(
            f"{halves[0].where()} has only one text of its pair ({counted(len(halves), 'row')} in all): "
            f"{halves[0].shown}"
        )
    names = header and [header.cells[n] for n in numbers]
    layout = {"width": width, "numbers": numbers, "names": names, "chosen": chosen}
    return examples, layout | ({"classes": classes} if classes else {})


def _with_class_names(
    examples: list[Example], classes: list[str], earlier: Layout | None, asked: Columns
) -> tuple[list[Example], list[str]]:
    """And the `classes` if they are used. Numbers with no names of their own have those of the training file."""
    if not classes and earlier and not any(map(str.isdecimal, earlier.get("classes", ()))):
        classes = earlier.get("classes", [])
    numbers = {number for example in examples for number in numbers_in(example.label)} if classes else ()
    if not (names := naming(classes, numbers, asked.known)):
        return examples, []
    examples = [example._replace(label=with_names(example.label, names)) for example in examples]
    ignored = [label for label in (*(asked.ignored or ()), NO_CLASS) if any(e.label == label for e in examples)]
    return without_ignored(examples, lambda example: example.label, ignored, examples[0].source), classes


def _earlier_names(rows: list[Row], asked: Columns, earlier: Layout | None) -> list[str] | None:
    if not earlier or not earlier["names"] or asked.header is False:
        return None
    wanted = {name.casefold() for name in earlier["names"]}
    there = all(wanted) and any(wanted <= {cell.casefold() for cell in row.cells} for row in rows[:TOP_ROWS])
    return earlier["names"] if there else None


def _filled(asked: Columns, columns: list[Any]) -> Columns:
    return asked._replace(text=asked.text or columns[:-1], label=columns[-1] if asked.label is None else asked.label)


def _example(table: Table, row: Row, texts: list[int], label: int) -> Example:
    where, needed = f"{table}, line {row.line},", max(*texts, label) + 1
    if len(row.cells) < needed:
        raise UserError(f"{where} has {len(row.cells)} of {needed} columns; complete it, or remove it if a title")
    return Example(tuple(row.cells[n] for n in texts), row.cells[label], str(table), (row.line,))


def require_label(example: Example, remedy: str = "") -> None:
    if not example.label:
        raise UserError(
            f"{example.where()} has an empty label; fill it in, or skip such rows with --ignore-label ''{remedy}"
        )


def _with_one_label(example: Example, numeric: bool) -> Example:
    require_label(example)
    where, value = example.where(), example.label
    if is_list(value):
        raise UserError(f"{where} has a list of labels, {value[:40]}; give each example one")
    return example._replace(label=_number(value, where)) if numeric else example


def _with_text(examples: list[Example]) -> list[Example]:
    last, kept = examples[-1], [example for example in examples if any(example.texts)]
    if _TOTAL.fullmatch("".join(last.texts)):
        raise UserError(
            f"{last.where()} looks like a spreadsheet's total; remove it, or move it up if it is an example"
        )
    if not kept:
        raise UserError(f"{examples[0].where()} and every row after it have no text; check --text-columns")
    if empty := [example for example in examples if not any(example.texts)]:
        warn(f"{empty[0].where()} has no text, and is skipped ({counted(len(empty), 'row')} in all)")
    return kept


def _number(cell: str, where: str) -> float:
    plain = as_number(cell) or "nan"
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", plain):
        raise UserError(f"{where} has the label {cell}, whose comma may mark decimals or thousands; write it without")
    if not math.isfinite(value := float(plain.replace(",", "."))):
        raise UserError(f"{where} has the label {cell[:40]!r}, which is not a plain number")
    return value
