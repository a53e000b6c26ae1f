"""What a command that uses a model reads: lines or tables, from files or from standard input."""

import argparse
import contextlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from tfm.cli.arguments import add_format, add_repeatable, data_format
from tfm.cli.stream import Stream
from tfm.data.readers.examples import Columns
from tfm.data.readers.files import kind_of, open_bytes, suffixes
from tfm.data.readers.text import LONGEST_INPUT, decode_lines, is_json
from tfm.data.readers.unlabelled import Input, InputTable, Needs, is_header, look_like_rows
from tfm.errors import UserError
from tfm.runtime.console import say, warn

TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".json"}
START_BYTES = 2**14  # by which a table is known


def add_input(parser: argparse.ArgumentParser) -> None:
    add_repeatable(parser, "--input", "Lines to read, in place of standard input.", several=False)
    parser.add_argument("--encoding", metavar="NAME", help="Of the input, such as gbk or utf-16. [utf-8]")


def add_input_or_table(parser: argparse.ArgumentParser) -> None:
    add_repeatable(parser, "--input", "Lines or a table to read, in place of standard input.", several=False)
    parser.add_argument("--text-columns", nargs="+", metavar="C", help="In a table: names, or numbers from 0.")
    parser.add_argument("--header", action=argparse.BooleanOptionalAction, help="Whether a table's first row is names.")
    add_format(parser)


class InputLines:
    """As a table of one column."""

    columns = {"text": "text"}
    schema = None

    def __init__(self, file: Any, name: str, encoding: str | None) -> None:
        self._file, self._name, self._encoding = file, name, encoding

    def __iter__(self) -> Iterator[Input]:
        for number, line in enumerate(decode_lines(self._file, self._name, self._encoding, LONGEST_INPUT), 1):
            yield Input(f"{self._name}, line {number},", line, {"text": line if isinstance(line, str) else None})


@contextlib.contextmanager
def opened_inputs(
    arguments: argparse.Namespace, needs: Needs | None, before_waiting: Callable[[], None] = lambda: None
) -> Iterator[list[InputLines | InputTable]]:
    """A command that takes no tables has no `needs`. `before_waiting` is called when a pipe has run dry."""
    with contextlib.ExitStack() as held:
        files = [held.enter_context(open_bytes(path)) for path in arguments.input or ()] or [_stdin(before_waiting)]
        paths = arguments.input or [None]
        yield [_opened(file, path, arguments, needs, held) for file, path in zip(files, paths, strict=True)]


def _stdin(before_waiting: Callable[[], None]) -> Any:
    if sys.stdin.buffer.seekable():
        return sys.stdin.buffer if hasattr(sys.stdin.buffer, "peek") else io.BufferedReader(sys.stdin.buffer)
    return io.BufferedReader(Stream(sys.stdin.fileno(), before_waiting), START_BYTES)


def _opened(
    file: Any, path: str | None, arguments: argparse.Namespace, needs: Needs | None, held: contextlib.ExitStack
) -> InputLines | InputTable:
    name, format = path or "standard input", data_format(arguments)
    kind, start = kind_of(file, name), _first_lines(file, format.encoding)
    is_named = bool(path and TABLE_SUFFIXES.intersection(suffixes(path)))
    if needs is None:
        if kind != "text":
            raise UserError(f"{name} is a {kind} file, and lines of text are needed here")
        if is_named or look_like_rows(start, Needs()):
            warn(f"{name} is read as lines, not as a table: a header is a line too, and a label is part of the text")
        return InputLines(file, name, format.encoding)

    asked = Columns.of(arguments.text_columns, None, arguments.header, format=format)
    is_stream = path is None or (os.path.exists(path) and not os.path.isfile(path))
    is_said = asked.text or asked.header is not None or format.separator
    # A worker on a pipe may be sent JSON as a text, and has to answer before the pipe ends.
    is_plain = bool(start) and (is_header(start[0], needs) or (file.seekable() and is_json(start[:1])))
    if is_named or is_said or is_plain or kind != "text":
        return InputTable(_Saved(file, name, held) if is_stream else path, asked, needs)
    if look_like_rows(start, needs):
        warn(f"{name} looks like a table, and is read as lines; --text-columns reads it as a table")
    return InputLines(file, name, format.encoding)


def _first_lines(file: Any, encoding: str | None) -> list[str]:
    """Those that have come whole, without taking them from the file."""
    text = file.peek(START_BYTES)[:START_BYTES].decode(encoding or "utf-8", "ignore")
    return [line.removesuffix("\r") for line in text.removeprefix("\ufeff").split("\n")[:-1]]


class _Saved(os.PathLike[str]):
    """A stream as a temporary file, since a table is read more than once. Messages give it the stream's name."""

    def __init__(self, stream: Any, name: str, held: contextlib.ExitStack) -> None:
        say(f"{name} is read as a table, so the answers come when it has ended")
        self._name = name
        self._path = os.path.join(held.enter_context(tempfile.TemporaryDirectory()), "table")
        with open(self._path, "wb") as file:
            shutil.copyfileobj(stream, file)

    def __fspath__(self) -> str:
        return self._path

    def __str__(self) -> str:
        return self._name
