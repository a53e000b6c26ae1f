"""The lines that a command reads, and its answers to them."""

import argparse
import contextlib
import io
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tfm.cli.arguments import add_repeatable, data_format
from tfm.data.chunks import chunked_by_size
from tfm.data.readers.files import suffixes
from tfm.data.readers.text import LONGEST_INPUT, decode_lines, open_text
from tfm.errors import UserError
from tfm.inference.lines import Answers, Lines, Refusal, answer_each, require_options, show
from tfm.runtime.console import json_line, say, warn

# Lines held at once: enough to sort into even batches, and memory does not grow with the input.
CHUNK_LINES, LINE_CHARACTERS = 4096, 1000  # a longer line counts for more than one
TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".json"}
Answer = Callable[[Lines[str]], Iterable[str]]
Placed = tuple[str, str | UserError]  # a line's place, and its text or why it has none
BLOCK_BYTES, BLOCKS_AHEAD = 2**16, 64


def add_input(parser: argparse.ArgumentParser) -> None:
    add_repeatable(parser, "--input", "Lines to read, in place of standard input.", several=False)
    parser.add_argument("--encoding", metavar="NAME", help="Of the input, such as gbk or utf-16. [utf-8]")


def input_chunks(arguments: argparse.Namespace) -> Iterator[Lines[str]]:
    """For a command with one result, which a bad line ends."""

    def readable() -> Iterator[Placed]:
        for place, line in _read(arguments, sys.stdin.buffer):
            if isinstance(line, UserError):
                raise line
            yield place, line

    return map(_as_lines, chunked_by_size(readable(), _size, CHUNK_LINES * LINE_CHARACTERS))


def answer_lines(arguments: argparse.Namespace, answer: Answer, as_json: bool) -> int:
    """Prints a line for each line, and gives the exit status, which is 1 if any was refused.

    It works a chunk at a time. A pipe's or a terminal's chunk also ends when no more input is waiting.
    """
    require_options(answer)  # before it waits for a line
    chunk = _Chunk(answer, as_json)
    is_stream = not arguments.input and not sys.stdin.buffer.seekable()
    stdin = io.BufferedReader(Stream(sys.stdin.fileno(), chunk.flush)) if is_stream else sys.stdin.buffer
    for placed in _read(arguments, stdin):
        chunk.add(placed)
    chunk.flush()
    return int(chunk.has_refused)


class _Chunk:
    def __init__(self, answer: Answer, as_json: bool) -> None:
        self._answer, self._as_json = answer, as_json
        self._waiting: list[Placed] = []
        self._size = self._done = 0
        self.has_refused = False

    def add(self, placed: Placed) -> None:
        place, line = placed
        if isinstance(line, UserError):
            self.flush()
            self._show(Answers([Refusal.of(self._done, place, line)], []))
            return
        self._waiting.append(placed)
        self._size += _size(placed)
        if self._size >= CHUNK_LINES * LINE_CHARACTERS:
            self.flush()

    def flush(self) -> None:
        self._show(answer_each(self._answer, _as_lines(self._waiting, self._done)))
        self._waiting, self._size = [], 0

    def _show(self, answers: Answers) -> None:
        show(answers.notices)
        for answer in answers.each:
            if isinstance(answer, Refusal):
                say(f"error: {answer.message}")
                answer = json_line({"error": answer.message}) if self._as_json else ""
                self.has_refused = True
            print(answer)
        sys.stdout.flush()
        self._done += len(answers.each)


def _read(arguments: argparse.Namespace, stdin: Any) -> Iterator[Placed]:
    encoding = data_format(arguments).encoding
    for path in arguments.input or [None]:
        name = path or "standard input"
        if path and TABLE_SUFFIXES.intersection(suffixes(path)):
            warn(f"{path} is read as lines, not as a table: a header is a line too, and a label is part of the text")
        with open_text(path) if path else contextlib.nullcontext(stdin) as file:
            for number, line in enumerate(decode_lines(file, name, encoding, LONGEST_INPUT), 1):
                yield f"{name}, line {number},", line


def _as_lines(some: list[Placed], first: int = 0) -> Lines[str]:
    return Lines((str(line) for _, line in some), [place for place, _ in some], first)


def _size(placed: Placed) -> int:
    return max(len(str(placed[1])), LINE_CHARACTERS)


class Stream(io.RawIOBase):
    """A reader of lines asks for more bytes only when it has given every whole line that it holds.

    A thread reads ahead, since not every system can tell whether a pipe has bytes waiting.
    """

    def __init__(self, descriptor: int, before_waiting: Callable[[], None]) -> None:
        self._before_waiting = before_waiting
        self._blocks: queue.Queue[bytes | OSError] = queue.Queue(BLOCKS_AHEAD)
        self._block = io.BytesIO()
        self._has_ended = False
        threading.Thread(target=self._read_ahead, args=(descriptor,), daemon=True).start()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._block.readinto(buffer)) and not self._has_ended:
            if self._blocks.empty():
                self._before_waiting()
            block = self._blocks.get()
            if isinstance(block, OSError):
                raise block
            self._block = io.BytesIO(block)
            self._has_ended = not block
        return count

    def _read_ahead(self, descriptor: int) -> None:
        try:
            while block := os.read(descriptor, BLOCK_BYTES):
                self._blocks.put(block)
            self._blocks.put(b"")
        except OSError as error:
            self._blocks.put(error)
