"""A file of inputs for a model, as lines or as a table, whichever it holds."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

from tfm.data.readers.examples import Columns
from tfm.data.readers.files import kind_of, suffixes
from tfm.data.readers.text import LONGEST_INPUT, decode_lines, is_json
from tfm.data.readers.unlabelled import Input, InputTable, Needs, is_header, look_like_rows
from tfm.errors import UserError
from tfm.runtime.console import say, warn

TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".json"}
START_BYTES = 2**14  # by which a table is known


class InputLines:
    """As a table of one column."""

    columns = {"text": "text"}
    schema = None

    def __init__(self, file: Any, name: str, encoding: str | None) -> None:
        self._file, self._name, self._encoding = file, name, encoding

    def __iter__(self) -> Iterator[Input]:
        for number, line in enumerate(decode_lines(self._file, self._name, self._encoding, LONGEST_INPUT), 1):
            yield Input(f"{self._name}, line {number},", line, {"text": line if isinstance(line, str) else None})


def opened_input(
    file: Any, path: str | None, asked: Columns, needs: Needs | None, held: contextlib.ExitStack
) -> InputLines | InputTable:
    """A command that takes no tables has no `needs`."""
    name, format = path or "standard input", asked.format
    kind, start = kind_of(file, name), _first_lines(file, format.encoding)
    is_named = bool(path and TABLE_SUFFIXES.intersection(suffixes(path)))
    if needs is None:
        if kind != "text":
            raise UserError(f"{name} is a {kind} file, and lines of text are needed here")
        if is_named or look_like_rows(start, Needs()):
            warn(f"{name} is read as lines, not as a table: a header is a line too, and a label is part of the text")
        return InputLines(file, name, format.encoding)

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
