"""Lines of UTF-8 text, from plain or gzipped files."""

import contextlib
import gzip
import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from tfm.errors import UserError
from tfm.runtime.paths import PathLike, as_path

T = TypeVar("T")
_JSON_START = re.compile(r'\s*(\{\s*("[^"]*"\s*:|$)|\[\s*(\{|$))')


def read_lines(path: PathLike) -> Iterator[str]:
    try:
        unpacked = gzip.open if Path(path).suffix.lower() == ".gz" else contextlib.nullcontext
        with as_path(path).open("rb") as file, unpacked(file) as lines:
            yield from decode_lines(lines, str(path))
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def decode_lines(lines: Iterable[bytes], name: str) -> Iterator[str]:
    """Only LF ends a line, so a lone CR or U+2028 in one file cannot shift it against another."""
    for number, line in enumerate(lines, 1):
        try:
            text = line.decode().removeprefix("\ufeff")
        except UnicodeDecodeError:
            raise UserError(f"{name}, line {number}, is not UTF-8 text; save the file as UTF-8") from None
        if "\0" in text:
            raise UserError(f"{name}, line {number}, holds a NUL byte, as UTF-16 does; save the file as UTF-8")
        yield text.removesuffix("\n").removesuffix("\r")


def first_lines(path: PathLike, count: int) -> list[str]:
    """The first lines that are not blank, by which a reader knows a file's format."""
    lines = list(islice(filter(str.strip, read_lines(path)), count))
    if len(lines) == 1 and "\r" in lines[0].strip():
        raise UserError(f"{path} ends its lines with CR alone; save it with LF or CRLF line ends")
    return lines


def read_json(path: PathLike) -> dict[str, Any]:
    try:
        value = json.loads("\n".join(read_lines(path)))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise UserError(f"{path} does not hold a JSON object")
    return value


def is_json(start: list[str]) -> bool:
    """Whether a file's first lines open an object, or an array of objects. The very first may be a title."""
    return any(map(_JSON_START.match, start[:2]))


def read_json_lines(path: PathLike) -> Iterator[tuple[int, dict[str, Any]]]:
    """The line number and the object of each line that is not blank."""
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            try:
                record = dict(**json.loads(line))
                if "\\ud" in line.lower():
                    json.dumps(record, ensure_ascii=False).encode()  # fails on half of a surrogate pair
            except (ValueError, TypeError):
                raise UserError(f"{path}, line {number}, is not a whole JSON object; write one a line") from None
            yield number, record


def as_lines(lines: Iterable[T]) -> list[T]:
    if isinstance(lines, str):
        raise UserError("give a list of lines, not one string")
    return list(lines)


def require_rereadable(path: PathLike) -> None:
    if Path(path).is_fifo() or Path(path).is_char_device():
        raise UserError(f"{path} is a pipe or a device, and it has to be read more than once; save it to a file")


def fingerprint(files: Iterable[PathLike]) -> str:
    """Of the files' bytes and extensions, which decide how they are read. Far quicker than reading them as text."""
    digest = hashlib.sha256()
    for path in files:
        digest.update("".join(["\0", *Path(path).suffixes, "\0"]).encode())
        try:
            with as_path(path).open("rb") as file:
                while block := file.read(2**20):
                    digest.update(block)
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror or error}") from None
    return digest.hexdigest()


def text_hash(text: str) -> int:
    """Texts that differ only in letter case or spacing hash alike."""
    return int.from_bytes(hashlib.blake2b("".join(text.casefold().split()).encode(), digest_size=8).digest())


def chunked_by_size(items: Iterable[T], size_of: Callable[[T], int], least: int) -> Iterator[list[T]]:
    """Each chunk but the last has items of that size in all."""
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if size >= least:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def chunked(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
