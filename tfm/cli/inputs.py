"""What a command that uses a model reads: lines or tables, from files or from standard input."""

import argparse
import contextlib
import io
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tfm.cli.arguments import add_format, add_repeatable, data_format
from tfm.cli.stream import Stream
from tfm.data.readers.examples import Columns
from tfm.data.readers.files import open_bytes
from tfm.data.readers.inputs import START_BYTES, InputLines, opened_input
from tfm.data.readers.unlabelled import InputTable, Needs


def add_input(parser: argparse.ArgumentParser) -> None:
    add_repeatable(parser, "--input", "Lines to read, in place of standard input.", several=False)
    parser.add_argument("--encoding", metavar="NAME", help="Of the input, such as gbk or utf-16. [utf-8]")


def add_input_or_table(parser: argparse.ArgumentParser) -> None:
    add_repeatable(parser, "--input", "Lines or a table to read, in place of standard input.", several=False)
    parser.add_argument("--text-columns", nargs="+", metavar="C", help="In a table: names, or numbers from 0.")
    parser.add_argument("--header", action=argparse.BooleanOptionalAction, help="Whether a table's first row is names.")
    add_format(parser)


@contextlib.contextmanager
def opened_inputs(
    arguments: argparse.Namespace, needs: Needs | None, before_waiting: Callable[[], None] = lambda: None
) -> Iterator[list[InputLines | InputTable]]:
    """A command that takes no tables has no `needs`. `before_waiting` is called when a pipe has run dry."""
    with contextlib.ExitStack() as held:
        files = [held.enter_context(open_bytes(path)) for path in arguments.input or ()] or [_stdin(before_waiting)]
        paths = arguments.input or [None]
        text, header = (arguments.text_columns, arguments.header) if needs else (None, None)
        asked = Columns.of(text, None, header, format=data_format(arguments))
        yield [opened_input(file, path, asked, needs, held) for file, path in zip(files, paths, strict=True)]


def _stdin(before_waiting: Callable[[], None]) -> Any:
    if sys.stdin.buffer.seekable():
        return sys.stdin.buffer if hasattr(sys.stdin.buffer, "peek") else io.BufferedReader(sys.stdin.buffer)
    return io.BufferedReader(Stream(sys.stdin.fileno(), before_waiting), START_BYTES)
