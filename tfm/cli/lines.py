"""The lines that a command reads, and its answers to them."""

import argparse
import io
import os
import select
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tfm.cli.arguments import add_repeatable, data_format
from tfm.data.chunks import chunked_by_size
from tfm.data.readers.files import suffixes
from tfm.data.readers.text import decode_lines, read_lines, require_short
from tfm.runtime.console import warn

# Lines held at once: enough to sort into even batches, and memory does not grow with the input.
CHUNK_LINES, LINE_CHARACTERS = 4096, 1000  # a longer line counts for more than one
TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".json"}
Answer = Callable[[list[str], int], Iterable[str]]  # to some lines, given the number of lines before them


def add_input(parser: argparse.ArgumentParser) -> None:
    add_repeatable(parser, "--input", "Lines to read, in place of standard input.", several=False)
    parser.add_argument("--encoding", metavar="NAME", help="Of the input, such as gbk or utf-16. [utf-8]")


def input_chunks(arguments: argparse.Namespace) -> Iterator[list[str]]:
    return chunked_by_size(_lines(arguments, sys.stdin.buffer), _size, CHUNK_LINES * LINE_CHARACTERS)


def answer_lines(arguments: argparse.Namespace, answer: Answer) -> None:
    """Prints the answers a chunk at a time. A pipe's or a terminal's chunk also ends when no more input is waiting."""
    chunk = _Chunk(answer)
    is_stream = not arguments.input and not sys.stdin.buffer.seekable()
    stdin = io.BufferedReader(_Stream(sys.stdin.fileno(), chunk.flush)) if is_stream else sys.stdin.buffer
    for line in _lines(arguments, stdin):
        chunk.add(line)
    chunk.flush()


class _Chunk:
    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._lines: list[str] = []
        self._size = self._done = 0

    def add(self, line: str) -> None:
        self._lines.append(line)
        self._size += _size(line)
        if self._size >= CHUNK_LINES * LINE_CHARACTERS:
            self.flush()

    def flush(self) -> None:
        if not self._lines:
            return
        for text in self._answer(self._lines, self._done):
            print(text)
        sys.stdout.flush()
        self._done += len(self._lines)
        self._lines, self._size = [], 0


class _Stream(io.RawIOBase):
    """A reader of lines asks for more bytes only when it has given every whole line that it holds."""

    def __init__(self, descriptor: int, before_waiting: Callable[[], None]) -> None:
        self._descriptor, self._before_waiting = descriptor, before_waiting

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        ready, _, _ = select.select([self._descriptor], [], [], 0)
        if not ready:
            self._before_waiting()
        return os.readv(self._descriptor, [buffer])


def _lines(arguments: argparse.Namespace, stdin: Any) -> Iterator[str]:
    encoding = data_format(arguments).encoding
    for path in arguments.input or [None]:
        name = path or "standard input"
        if path and TABLE_SUFFIXES.intersection(suffixes(path)):
            warn(f"{path} is read as lines, not as a table: a header is a line too, and a label is part of the text")
        lines = decode_lines(stdin, name, encoding) if path is None else read_lines(path, encoding)
        for number, line in enumerate(lines, 1):
            require_short([line], f"{name}, line {number},")
            yield line


def _size(line: str) -> int:
    return max(len(line), LINE_CHARACTERS)
