"""Texts that belong together, such as a question and its passage, and perhaps others that do not."""

import re
from collections import defaultdict
from itertools import chain
from typing import Any

from tfm.data.readers.beir import Collection
from tfm.data.readers.columns import Column, Sheet, as_number, columns_in
from tfm.data.readers.examples import Columns, Example, from_python, sources, without_ignored
from tfm.data.readers.label_cells import is_list, list_items
from tfm.data.readers.records import as_cell
from tfm.errors import UserError
from tfm.runtime.console import counted, quoted, say, warn

# The names of the columns of each role: a query, its match, and a negative.
_ROLES = tuple(
    re.compile(rf"({names})s?[ _-]?(text|\d+|[ab])?")
    for names in (
        "anchor|query|queries|question|title|premise|source|问题|标题|查询",
        "positive|pos|passage|paragraph|context|document|doc|answer|body|content|hypothesis|target|答案|段落|正文|正例",
        "(hard[ _-]?)?(negative|neg)|负例",
    )
)
_ANY_TEXT = re.compile(r"(text|sentence|sent|string|句子|文本)[ _-]?[0-3abc]?")
_GRADE = re.compile(r"(is[ _-]?)?(label|score|grade|rel|relevant|relevance|match)s?|标签|相关度?")
_TRUTHS = {"false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}


def read_matches(data: Any, asked: Columns, graded: bool = False) -> list[Example]:
    """An example's texts are the two that match, and then any hard negatives.

    If `graded`, a table may instead have a query, a text and a label, which is 0 unless they match.
    """
    if not graded and (asked.label is not None or asked.ignored):
        raise UserError("texts that belong together have no labels; leave out --label-column and --ignore-label")
    if isinstance(data, Collection):
        return _of_collection(data)
    examples = []
    for source, is_table in sources(data):
        examples += _read_table(source, asked, graded) if is_table else _read_tuples(source, asked, graded)
    whole = [example for example in examples if all(map(str.strip, example.texts[:2]))]
    if halves := [example for example in examples if not all(map(str.strip, example.texts[:2]))]:
        if not whole:
            raise UserError(f"{halves[0].where()} and every row after it lack a text; check --text-columns")
        warn(
            f"{halves[0].where()} lacks one of its two texts, and is skipped "
            f"({counted(len(halves), 'row')} in all): {quoted(halves[0].texts[:2])}"
        )
    return _grouped([e._replace(texts=tuple(text for text in e.texts if text.strip())) for e in whole])


def _of_collection(collection: Collection) -> list[Example]:
    judged = collection.judged("train")
    pairs = []
    for query, document, grade, line in judged.judgements:
        if document in judged.documents:
            pairs.append(
                Example((judged.queries[query].text, judged.documents[document].text), grade, judged.file, (line,))
            )
    return _grouped(pairs)


def _grouped(examples: list[Example]) -> list[Example]:
    """Of those that have a grade, the pairs that do not match are dealt out to their query's matches, as negatives."""
    matches: list[Example] = []
    places: dict[str, list[int]] = defaultdict(list)
    misses: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        if example.label is None or example.label > 0:
            places[example.texts[0]].append(len(matches))
            matches.append(example._replace(label=None))
        else:
            misses[example.texts[0]].append(example)
    if not matches:
        raise UserError(f"nothing in {examples[0].source} is a match, since no score is above 0")
    if alone := [some[0] for query, some in misses.items() if query not in places]:
        count = counted(len(alone), "such text")
        warn(f"{alone[0].where()} has a query with no match, which is skipped ({count} in all): {alone[0].shown}")
    for query, own in places.items():
        right = {matches[place].texts[1] for place in own}
        wrong = list(dict.fromkeys(miss.texts[1] for miss in misses.get(query, ()) if miss.texts[1] not in right))
        for turn, place in enumerate(own if wrong else ()):
            matches[place] = matches[place]._replace(texts=(*matches[place].texts, *wrong[turn :: len(own)]))
    return matches


def _read_tuples(rows: Any, asked: Columns, graded: bool) -> list[Example]:
    def of_tuple(first: str, second: str, *others: Any) -> tuple[tuple[str, ...], Any]:
        label = as_cell(others[0]) if graded and len(others) == 1 else ""
        if _grade(label) is not None:
            return (first, second), label
        lists = (other if isinstance(other, list | tuple) else [other] for other in others if other is not None)
        return (first, second, *chain.from_iterable(lists)), None

    examples = from_python(rows, of_tuple, "two texts that belong together, and perhaps others that do not")
    return _with_grades(examples, asked) if any(example.label for example in examples) else examples


def _read_table(data: Any, asked: Columns, graded: bool) -> list[Example]:
    sheet = Sheet.of_texts(data, asked, (*_ROLES, _ANY_TEXT))
    if not sheet.header:  # most rows may lack a hard negative
        sheet.top = max(sheet.body, key=lambda row: len(row.cells))
    columns = columns_in(sheet.header, sheet.body, len((sheet.header or sheet.top).cells))
    texts = sheet.numbers(asked.text, "--text-columns")
    others = [c for c in columns if c.cells and c.number not in texts and not _is_id(c, len(sheet.body))]
    label = _label_column(sheet, others, asked) if graded else None
    texts = texts or _choose(sheet, [column for column in others if column.number != label])
    if len(set(texts)) != len(texts) or len(texts) < 2:
        raise UserError("--text-columns takes two different columns, and then any that hold hard negatives")
    first = f"column {sheet.shown(texts[0])} goes with {sheet.shown(texts[1])}"

    if label is not None:
        if len(texts) > 2:
            raise sheet.unclear("a table with labels has one query and one text in each row", "--text-columns")
        sheet.say(f"{first} where {sheet.shown(label)} is above 0")
        rows = sheet.checked_rows([*texts, label], chosen=bool(asked.text))
        return _with_grades([sheet.example(row, texts, row.cell(label)) for row in rows], asked)
    negatives = ", ".join(map(sheet.shown, texts[2:]))
    sheet.say(first + (f", and hard negatives are in {negatives}" if negatives else ""))
    rows = sheet.checked_rows(texts, chosen=bool(asked.text))
    return [example for row in rows for example in _unlisted(sheet.example(row, texts))]


def _unlisted(example: Example) -> list[Example]:
    """A cell may hold a list of matches, which are an example each, or of negatives."""
    query, *cells = example.texts
    if _is_listing(query):
        raise UserError(f"{example.where()} has a list of texts in its first cell; give a row for each")
    matches, *others = (list_items(cell) if _is_listing(cell) else [cell] for cell in cells)
    negatives = [text for some in others for text in some]
    dealt = [(query, match, *negatives[turn :: len(matches)]) for turn, match in enumerate(matches)]
    return [example._replace(texts=texts) for texts in dealt or [(query, "")]]


def _is_listing(cell: str) -> bool:
    return cell[:2] in ('["', "['", "[]") and is_list(cell)


def _label_column(sheet: Sheet, columns: list[Column], asked: Columns) -> int | None:
    """One that is named as a label, or that holds nothing but 0 and 1."""
    if asked.label is not None:
        return sheet.numbers([asked.label], "--label-column")[0]
    found = [column.number for column in columns if _GRADE.fullmatch(column.name) and column.words < 2]
    found = found or [column.number for column in columns if set(map(_grade, column.cells)) == {0, 1}]
    if len(found) > 1:
        raise sheet.unclear("it is not plain which column says whether the texts match", "--label-column")
    return found[0] if found else None


def _with_grades(examples: list[Example], asked: Columns) -> list[Example]:
    """In place of their labels' cells. Ratings with no 0 among them would all be taken for matches."""
    examples = without_ignored(examples, lambda example: example.label, asked.ignored, examples[0].source)
    graded = [example._replace(label=_grade(example.label or "")) for example in examples]
    for example, given in zip(graded, examples, strict=True):
        if example.label is None or not example.label.is_integer():
            raise UserError(
                f"{example.where()} has the label {quoted(given.label or '')}, and 0 or a whole number above it is "
                "needed; finetune regress learns other numbers"
            )
    grades = {example.label for example in graded}
    if len(grades) > 1 and min(grades) > 0:
        raise UserError(f"no label in {examples[0].source} is 0; give that label to the pairs that do not match")
    say(f"{examples[0].source}: {sum(e.label > 0 for e in graded):,} of {counted(len(graded), 'pair')} match")
    return graded


def _grade(cell: str) -> float | None:
    number = as_number(cell)
    return float(number.replace(",", ".")) if number else _TRUTHS.get(cell.casefold())


def _choose(sheet: Sheet, used: list[Column]) -> list[int]:
    for column in used:
        has_few_values = len(set(column.cells)) <= len(sheet.body) // 10 and not _ROLES[-1].fullmatch(column.name)
        if (column is used[-1] and len(used) > 2 and has_few_values) or all(map(as_number, column.cells)):
            raise sheet.unclear(
                f"column {column.number} of the table looks like labels, and every row is taken for a match, "
                "so keep only the rows that match",
                "--text-columns",
            )
    numbers = [column.number for column in used]
    queries, matches, negatives = ([c.number for c in used if role.fullmatch(c.name)] for role in _ROLES)
    if len(queries) == len(matches) == 1 and len(negatives) == len(used) - 2:
        return queries + matches + negatives
    if len(used) > 1 and (negatives == numbers[2:] or (len(used) == 3 and not sheet.header)):
        return numbers
    raise sheet.unclear("it is not plain which columns hold the texts that belong together", "--text-columns")


def _is_id(column: Column, rows: int) -> bool:
    counting = [str(n) for n in range(rows + 1)]
    return column.is_named_as_id or (
        column.cells in (counting[1:], counting[:-1]) and not _GRADE.fullmatch(column.name)
    )
