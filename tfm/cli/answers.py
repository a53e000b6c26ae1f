"""A command's answers to its inputs: a line for each on standard output, or a row for each in a table."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from typing import Any

from tfm.cli.inputs import opened_inputs
from tfm.data.chunks import chunked_by_size
from tfm.data.readers.unlabelled import Input, Needs
from tfm.data.table_files import SUFFIXES, require_writer, write_table
from tfm.errors import UserError
from tfm.inference.lines import Answers, Lines, Refusal, answer_each, require_options, show
from tfm.inference.tables import TableJob, names_beside
from tfm.runtime.console import counted, json_line, say
from tfm.runtime.outputs import require_output

# Lines held at once: enough to sort into even batches, and memory does not grow with the input.
CHUNK_LINES, LINE_CHARACTERS = 4096, 1000  # a longer line counts for more than one
Answer = Callable[[Lines[Any]], Iterable[Any]]


def add_out(parser: argparse.ArgumentParser) -> None:
    help = f"Gets each row with its answer beside it, in place of standard output: {', '.join(SUFFIXES)}."
    parser.add_argument("--out", metavar="FILE", help=help)


def require_out(arguments: argparse.Namespace, *other_inputs: object) -> None:
    """Before the model is loaded."""
    if arguments.out:
        inputs = [arguments.model, *(arguments.input or ["/dev/stdin"]), *other_inputs]
        require_output("--out", arguments.out, SUFFIXES, inputs)
        require_writer(arguments.out)


def input_chunks(arguments: argparse.Namespace, needs: Needs) -> Iterator[Lines[Any]]:
    """For a command with one result, which a bad line ends."""
    with opened_inputs(arguments, needs) as sources:
        for some in _chunks(chain.from_iterable(sources)):
            for one in some:
                if isinstance(one.given, UserError):
                    raise one.given
            yield _as_lines(some)


def answer_inputs(arguments: argparse.Namespace, answer: Answer, as_json: bool, job: TableJob | None = None) -> int:
    """Prints what `answer` gives for each input, or writes the `job`'s table. The status is 1 if any was refused.

    It works a chunk at a time. A pipe's or a terminal's chunk also ends when no more input is waiting.
    """
    require_options(answer)  # before it waits for a line
    if job and arguments.out:
        return _write_answers(arguments, job)
    printer = _Printer(_Answerer(answer), as_json)
    with opened_inputs(arguments, job.needs if job else None, printer.flush) as sources:
        for one in chain.from_iterable(sources):
            printer.add(one)
    printer.flush()
    return int(printer.answerer.refused > 0)


class _Answerer:
    """Says the notices and refusals of each chunk, and counts."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self.done = self.refused = 0

    def __call__(self, some: list[Input]) -> list[Any]:
        """An answer or a `Refusal` for each."""
        each: list[Any] = []
        for is_unreadable, run in groupby(some, lambda one: isinstance(one.given, UserError)):
            lines = _as_lines(run, self.done)
            if is_unreadable:
                answers = Answers([Refusal.of(lines.first + n, lines.place(n), x) for n, x in enumerate(lines)], [])
            else:
                answers = answer_each(self._answer, lines)
            show(answers.notices)
            for refusal in (answer for answer in answers.each if isinstance(answer, Refusal)):
                say(f"error: {refusal.message}")
                self.refused += 1
            each += answers.each
            self.done += len(lines)
        return each


class _Printer:
    def __init__(self, answerer: _Answerer, as_json: bool) -> None:
        self.answerer, self._as_json = answerer, as_json
        self._waiting: list[Input] = []
        self._size = 0

    def add(self, one: Input) -> None:
        self._waiting.append(one)
        self._size += _size(one)
        if self._size >= CHUNK_LINES * LINE_CHARACTERS:
            self.flush()

    def flush(self) -> None:
        for answer in self.answerer(self._waiting):
            if isinstance(answer, Refusal):
                answer = json_line({"error": answer.message}) if self._as_json else ""
            print(answer)
        sys.stdout.flush()
        self._waiting, self._size = [], 0


def _write_answers(arguments: argparse.Namespace, job: TableJob) -> int:
    """A row that is refused keeps its own columns, and ours are empty."""
    answerer = _Answerer(job.answer)
    with opened_inputs(arguments, job.needs) as sources:
        columns = {key: name for source in sources for key, name in source.columns.items()}
        ours = names_beside(job.columns, columns)

        def rows() -> Iterator[dict[str, Any]]:
            for some in _chunks(chain.from_iterable(sources)):
                for one, cells in zip(some, answerer(some), strict=True):
                    cells = [None] * len(ours) if isinstance(cells, Refusal) else cells
                    yield {**one.values, **dict(zip(ours, cells, strict=True))}

        schemas = [source.schema for source in sources]
        schema = schemas[0] if all(other == schemas[0] for other in schemas) else None
        write_table(arguments.out, columns | {name: name for name in ours}, rows(), schema)
    refused = f", of which {answerer.refused:,} could not be answered" if answerer.refused else ""
    say(f"wrote {counted(answerer.done, 'row')} to {arguments.out}{refused}")
    return int(answerer.refused > 0)


def _chunks(inputs: Iterable[Input]) -> Iterator[list[Input]]:
    return chunked_by_size(inputs, _size, CHUNK_LINES * LINE_CHARACTERS)


def _as_lines(inputs: Iterable[Input], first: int = 0) -> Lines[Any]:
    some = list(inputs)
    return Lines((one.given for one in some), [one.place for one in some], first)


def _size(one: Input) -> int:
    return max(sum(len(str(value)) for value in one.values.values()), LINE_CHARACTERS)
