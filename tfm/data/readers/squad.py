"""Questions and answers, as SQuAD 1.1 and 2.0 lay them out, or as JSON Lines with a question a line."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfm.data.readers.examples import Example
from tfm.data.readers.text import read_json_lines, read_lines
from tfm.errors import UserError
from tfm.runtime.console import counted, warn
from tfm.runtime.paths import PathLike

Record = dict[str, Any]


class Answer(NamedTuple):
    text: str
    start: int


def read_squad(path: PathLike) -> list[Example]:
    """An example's texts are a question and its context, and its label is its answers: none if it has no answer."""
    examples, moved = [], []
    for line, record in _records(path):
        example = Example((), (), str(path), (line,))
        try:
            question, context, given = record["question"], record["context"], _answers(record)
            (question + context + "".join(text for text, _ in given)).encode()
        except KeyError as error:
            raise UserError(f"{example.where()} has a question with no {error} field") from None
        except (TypeError, ValueError, AttributeError, OverflowError):
            raise UserError(
                f"{example.where()} has a question, context, answer or answer_start of the wrong type"
            ) from None
        answers = tuple(locate(text, start, context, question, example.where()) for text, start in given)
        examples.append(example._replace(texts=(question, context), label=answers))
        if any(b is not None and not context.startswith(a, b) for a, b in given):
            moved.append(example)
    if not examples:
        raise UserError(f"{path} has no questions: the data is empty")
    if moved:
        warn(
            f"{moved[0].where()} has an answer_start that is not where its answer is "
            f"({counted(len(moved), 'question')} in all); the nearest place with that text is used"
        )
    return examples


def locate(text: str, start: int | None, context: str, question: str, where: str) -> Answer:
    text = text.strip()
    indices = [match.start() for match in re.finditer(f"(?={re.escape(text)})", context)] if text else []
    if not indices:
        raise UserError(f"{where} answers {question[:60]!r} with {text[:60]!r}, which is not in its context")
    return Answer(text, min(indices, key=lambda place: abs(place - (start or 0))))


def _answers(record: Record) -> list[tuple[str, int | None]]:
    if str(record.get("is_impossible")).lower() == "true":
        return []
    answers = record["answers"]
    if isinstance(answers, dict):
        starts = answers.get("answer_start") or [None] * len(answers["text"])
        answers = [{"text": text, "answer_start": start} for text, start in zip(answers["text"], starts, strict=True)]
    starts = [None if answer.get("answer_start") is None else int(answer["answer_start"]) for answer in answers]
    return [(answer["text"], start) for answer, start in zip(answers, starts, strict=True)]


def _records(path: PathLike) -> Iterator[tuple[int, Record]]:
    """Each question with its context, and the line that it stands on."""
    raw = "\n".join(read_lines(path))
    if not raw.strip():
        return
    try:
        whole = json.loads(raw, object_hook=lambda record: {key.lower(): value for key, value in record.items()})
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise UserError(f"{path}, line {error.lineno}, is not valid JSON: {error.msg}") from None
        yield from ((line, {k.lower(): v for k, v in record.items()}) for line, record in read_json_lines(path))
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
