"""Examples from a table of texts and labels."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tfm.data.readers.columns import TOP_ROWS, Sheet, as_number, require_cells
from tfm.data.readers.examples import Columns, Example, from_python, sources, without_ignored
from tfm.data.readers.label_cells import NO_CLASS, class_names, is_list, naming, numbers_in, with_names
from tfm.data.readers.label_columns import choose_columns, choose_marks, labelled_header
from tfm.data.readers.labelling_tools import as_exported_rows, marked_labels, with_choices_as_lists
from tfm.data.readers.tables import Row, Table
from tfm.errors import UserError
from tfm.runtime.console import counted, listed, warn

# Where a training file had its columns, as JSON: `width`, `numbers` and `names`, the label's last.
# `chosen` says that the user named them all, and `classes` holds the names of numbered labels, if it gave any.
# `marks` has the numbers of the columns that each stand for a label, if the file was laid out so.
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
    several: bool = False,
) -> tuple[list[Example], Layout]:
    """A label is a string, or a float if `numeric`. A file that is laid out as `earlier` is read in the same way.

    With `most_texts`, all the columns that are neither the label nor an id are texts, up to that many. With
    `any_label`, it is a class: a number gets the name that the table has for it, and a label that is empty or a list
    is left to the caller. If an example may have `several`, each may have a column of its own.
    """
    table = Table(data, asked.format, spaced, revise=as_exported_rows)
    sheet, layout = _find_layout(table, asked, numeric, earlier, labels, most_texts, several)
    *texts, label = layout["numbers"]
    marks = layout.get("marks", [])
    numbers = [*texts, label, *marks]
    found = f"the label in {sheet.shown(label)}"
    if marks:
        found = f"a label in each of {listed(list(map(sheet.shown, marks)), 12)}"
    sheet.say(f"the text is in column {' and '.join(map(sheet.shown, texts))}, and {found}")
    rows = sheet.checked_rows(numbers, layout["chosen"])
    rows = without_ignored(rows, lambda row: row.cell(label), asked.ignored, sheet.table)
    for row in rows:
        require_cells(sheet.table, row, max(numbers) + 1)
    cells = [marked_labels(sheet, row, marks) if marks else row.cells[label] for row in rows]
    examples = with_choices_as_lists([sheet.example(row, texts, cell) for row, cell in zip(rows, cells, strict=True)])
    classes = class_names(data, sheet.header.cell(label)) if any_label and sheet.header else []
    examples, classes = _with_class_names(examples, classes, earlier, asked)
    examples = _with_text(examples if any_label else [_with_one_label(example, numeric) for example in examples])
    _warn_of_stray_text(sheet, rows, after=max(numbers))
    if len(texts) == 2 and (halves := [example for example in examples if not all(example.texts)]):
        warn(
            f"{halves[0].where()} has only one text of its pair ({counted(len(halves), 'row')} in all): "
            f"{halves[0].shown}"
        )
    return examples, layout | ({"classes": classes} if classes else {})


def _find_layout(
    table: Table,
    asked: Columns,
    numeric: bool,
    earlier: Layout | None,
    labels: Collection[str],
    most_texts: int | None,
    several: bool,
) -> tuple[Sheet, Layout]:
    rows = table.filled_rows()
    chosen = (bool(asked.text) and asked.label is not None) or bool(earlier and earlier.get("chosen"))
    may_have_marks = several and asked.label is None
    if earlier_names := _earlier_names(rows, asked, earlier):
        asked = _filled(asked, earlier_names)
        may_have_marks &= "marks" in (earlier or ())
    sheet = Sheet.parted(table, rows, labelled_header(rows, asked, labels))
    header = sheet.header
    if earlier and not header and sheet.width == earlier["width"] > len(earlier["numbers"]):
        asked = _filled(asked, earlier["numbers"])
    texts, marks = choose_marks(sheet, asked) if may_have_marks else ([], [])
    texts, label = (texts, marks[0]) if marks else choose_columns(sheet, asked, numeric, most_texts)
    if earlier and not header and not asked.text and sorted(earlier["numbers"][:-1]) == texts:
        texts = earlier["numbers"][:-1]  # nothing in a file tells which of a pair comes first
    numbers = [*texts, label]
    names = header and list(map(header.cell, numbers))
    layout = {"width": sheet.width, "numbers": numbers, "names": names, "chosen": chosen}
    return sheet, layout | ({"marks": marks} if marks else {})


def _warn_of_stray_text(sheet: Sheet, rows: list[Row], after: int) -> None:
    unnamed = [n for n in range(after + 1, sheet.width) if sheet.header and not sheet.header.cell(n)]
    if stray := [row for row in rows if any(map(row.cell, unnamed))]:
        warn(
            f"{sheet.table}, line {stray[0].line}, has text under no column name, which is not read "
            f"({len(stray)} in all): {next(filter(None, map(stray[0].cell, unnamed)))[:60]!r}"
        )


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
    there = all(wanted) and any(wanted <= set(row.names) for row in rows[:TOP_ROWS])
    return earlier["names"] if there else None


def _filled(asked: Columns, columns: list[Any]) -> Columns:
    return asked._replace(text=asked.text or columns[:-1], label=columns[-1] if asked.label is None else asked.label)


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
