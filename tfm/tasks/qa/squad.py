"""Questions and answers, as SQuAD 1.1 and 2.0 lay them out, or as a table with a question a row."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tfm.data.readers.columns import TOP_ROWS, refuse_extra_cells
from tfm.data.readers.examples import Example
from tfm.data.readers.files import USUAL, Format, file_kind, suffixes
from tfm.data.readers.label_cells import parsed_cell
from tfm.data.readers.records import as_cell, field_name
from tfm.data.readers.tables import Table, find_records, name_of
from tfm.data.readers.text import parse_json, read_json_lines, read_lines
from tfm.errors import UserError
from tfm.runtime.console import counted, warn
from tfm.runtime.paths import PathLike

Record = dict[str, Any]
NOWHERE = -1
_STRUCTURE = re.compile(r"""\{\s*["']|\[\s*["'{\]]""")  # in a cell, in place of an answer's text


class Answer(NamedTuple):
    text: str
    start: int  # NOWHERE for a reference that is no span of the context


def read_squad(data: Any, format: Format = USUAL) -> list[Example]:
    """An example's texts are a question and its context. Its label is its answers, if any, with the spans first."""
    examples, moved = [], []
    for line, record in _records(data, format):
        example = Example((), (), name_of(data), (line,))
        try:
            question, context, given = record["question"], record["context"], _answers(record, example.where())
            (question + context + "".join(text for text, _ in given)).encode()
        except UserError:
            raise
        except KeyError as error:
            raise UserError(f"{example.where()} has a question with no {error} field") from None
        except (TypeError, ValueError, AttributeError, OverflowError):
            raise UserError(
                f"{example.where()} has a question, context, answer or answer_start of the wrong type"
            ) from None
        located = [locate(text, start, context) for text, start in given]
        answers = tuple(sorted(located, key=lambda answer: answer.start == NOWHERE))
        examples.append(example._replace(texts=(question, context), label=answers))
        if any(b is not None and a in context and not context.startswith(a, b) for a, b in given):
            moved.append(examples[-1])
    if not examples:
        raise UserError(f"{name_of(data)} has no questions: the data is empty")
    if moved:
        warn(
            f"{moved[0].where()} has an answer_start that is not where its answer is "
            f"({counted(len(moved), 'question')} in all); the nearest place with that text is used: {moved[0].shown}"
        )
    return examples


def locate(text: str, start: int | None, context: str) -> Answer:
    text = text.strip()
    indices = [match.start() for match in re.finditer(f"(?={re.escape(text)})", context)] if text else []
    return Answer(text, min(indices, key=lambda place: abs(place - (start or 0)), default=NOWHERE))


def require_span(example: Example) -> None:
    if example.label and example.label[0].start == NOWHERE:
        question, answer = example.texts[0][:60], example.label[0].text[:60]
        raise UserError(f"{example.where()} answers {question!r} with {answer!r}, which is not in its context")


def _answers(record: Record, where: str) -> list[tuple[str, int | None]]:
    if str(record.get("is_impossible")).lower() == "true":
        return []
    answers = record["answer" if "answer" in record and "answers" not in record else "answers"]
    if isinstance(answers, str) and _STRUCTURE.match(answers) and answers not in record["context"]:
        answers = parsed_cell(answers, where)
    if not isinstance(answers, dict) and not any(isinstance(answer, dict) for answer in _as_list(answers)):
        answers = {"text": answers, "answer_start": record.get("answer_start")}
    if isinstance(answers, dict):
        texts = _as_list(answers["text"])
        starts = _as_list(answers.get("answer_start")) or [None] * len(texts)
        answers = [{"text": text, "answer_start": start} for text, start in zip(texts, starts, strict=bool(texts))]
    return [(_text(answer["text"]), _start(answer.get("answer_start"))) for answer in answers]


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value] if as_cell(value) else []


def _start(value: Any) -> int | None:
    return int(float(value)) if as_cell(value) else None


def _text(answer: Any) -> Any:
    """A program that has passed a year through a spreadsheet writes 1932.0."""
    if isinstance(answer, float) and answer.is_integer():
        answer = int(answer)
    return str(answer) if isinstance(answer, int | float) else answer


def _lowered(record: Mapping[Any, Any]) -> Record:
    return {field_name(key): value for key, value in record.items()}


def _records(data: Any, format: Format) -> Iterator[tuple[int, Record]]:
    """Each question with its context, and the line that it stands on."""
    if records := find_records(data, format, json=False):
        yield from ((line, _lowered(record)) for line, record in records())
    elif file_kind(data) == "spreadsheet" or format.separator or _is_named_as_a_table(data):
        rows = [row for row in Table(data, format) if not row.blank]
        first = next((n for n, row in enumerate(rows[:TOP_ROWS]) if "question" in row.names), 0)
        for row in rows[first + 1 :]:
            refuse_extra_cells(data, row, len(rows[first].cells))
            yield row.line, _lowered(dict(zip(rows[first].cells, row.cells, strict=False)))
    else:
        yield from _json_records(data, format.encoding)


def _is_named_as_a_table(path: PathLike) -> bool:
    known = [suffix for suffix in suffixes(path) if suffix in (".csv", ".tsv", ".json", ".jsonl")]
    return known[-1:] in ([".csv"], [".tsv"])


def _json_records(path: PathLike, encoding: str | None) -> Iterator[tuple[int, Record]]:
    raw = "\n".join(read_lines(path, encoding))
    if not raw.strip():
        return
    try:
        whole = parse_json(raw, path, object_hook=_lowered)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise UserError(f"{path}, line {error.lineno}, is not valid JSON: {error.msg}") from None
        yield from ((line, _lowered(record)) for line, record in read_json_lines(path, encoding))
        return
    marks = re.finditer(r'(?<!\\)"question"\s*:', raw, re.IGNORECASE)
    line, place = 1, 0
    for record in _questions(whole, {}):
        if "question" in record and (mark := next(marks, None)):
            line, place = line + raw.count("\n", place, mark.start()), mark.start()
        yield line, record


def _questions(node: Any, context: Record) -> Iterator[Record]:
    if isinstance(node, list):
        for item in node:
            yield from _questions(item, context)
    elif isinstance(node, dict):
        context = {"context": node["context"]} if "context" in node else context
        below = [node[key] for key in ("data", "paragraphs", "qas") if key in node]
        yield from _questions(below, context) if below else [context | node]
