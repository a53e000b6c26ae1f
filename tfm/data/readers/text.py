"""Lines of text, and JSON."""

import codecs
import contextlib
import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tfm.data.readers.files import kind_of, open_bytes
from tfm.errors import UserError
from tfm.runtime.paths import PathLike, as_path

MOST_NESTING = 100
LONGEST_INPUT = 1_000_000  # characters in a text that a model is to read
LONGEST_LINE = 2**28  # characters in a line of any file
# Half of a surrogate pair, which no text decodes to, stands for bytes that are no text. So only their line is lost.
_MARKING, _UNDECODED = "tfm-mark", "\udcff"
codecs.register_error(_MARKING, lambda error: (_UNDECODED, error.end))
_JSON_START = re.compile(r'\s*(\{\s*("[^"]*"\s*:|$)|\[\s*(\{|$))')


def read_lines(path: PathLike, encoding: str | None = None, exact: bool = False) -> Iterator[str]:
    """If `exact`, a line keeps its end, and only the first loses a BOM."""
    with open_text(path) as file:
        for line in decode_lines(file, str(path), encoding, LONGEST_LINE, exact):
            if isinstance(line, UserError):
                raise line
            yield line


@contextlib.contextmanager
def open_text(path: PathLike) -> Iterator[Any]:
    """As bytes, decompressed."""
    with open_bytes(path) as file:
        if (kind := kind_of(file, path)) != "text":
            raise UserError(f"{path} is a {kind} file, and lines of text are needed here; give it where a table goes")
        yield file


def decode_lines(
    file: Any, name: str, encoding: str | None, longest: int, exact: bool = False
) -> Iterator[str | UserError]:
    """Each line, or what is wrong with it. No more than about `longest` characters of one are ever held.

    Only LF ends a line, so a lone CR or U+2028 in one file cannot shift it against another.
    """
    text = io.TextIOWrapper(file, encoding or "utf-8", errors=_MARKING, newline="\n")
    read = partial(text.readline, longest + len("\ufeff\r\n"))
    try:
        for number, whole in enumerate(iter(read, ""), 1):
            line = whole.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
            if _UNDECODED in line:
                yield _not_text(name, number, encoding)
            elif "\0" in line:
                yield UserError(f"{name}, line {number}, holds a NUL, as UTF-16 does; if it is, give --encoding utf-16")
            elif len(line) > longest:
                yield UserError(f"{name}, line {number}, has over {longest:,} characters, which are the most; split it")
            elif exact:
                yield whole.removeprefix("\ufeff") if number == 1 else whole
            else:
                yield line
            while len(line) > longest and whole and not whole.endswith("\n"):
                whole = read()
    except UnicodeError:  # UTF-16 with no BOM
        raise _not_text(name, 1, encoding) from None
    finally:
        if not text.closed:
            text.detach()  # the file is the caller's to close


def _not_text(name: str, number: int, encoding: str | None) -> UserError:
    return UserError(
        f"{name}, line {number}, is not {encoding or 'UTF-8'} text; "
        "give its --encoding, such as gbk, utf-16 or cp1252, or save it as UTF-8"
    )


def first_lines(path: PathLike, count: int, encoding: str | None = None) -> list[str]:
    """The first lines that are not blank, by which a reader knows a file's format."""
    lines = list(islice(filter(str.strip, read_lines(path, encoding)), count))
    if len(lines) == 1 and "\r" in lines[0].strip():
        raise UserError(f"{path} ends its lines with CR alone; save it with LF or CRLF line ends")
    return lines


def parse_json(text: str, where: object, **options: Any) -> Any:
    """`json.loads`, with a limit on nesting that leaves room to walk the result."""
    try:
        value = json.loads(text, **options)
        level = [value] if text.count("[") + text.count("{") > MOST_NESTING else []
        for _ in range(MOST_NESTING):
            if not level:
                break
            inner = (item for x in level for item in (x.values() if isinstance(x, dict) else x))
            level = [item for item in inner if isinstance(item, dict | list)] if isinstance(value, dict | list) else []
        if level:
            raise RecursionError
    except RecursionError:
        raise UserError(f"{where} is JSON that is nested more than {MOST_NESTING} deep; flatten it") from None
    return value


def read_json(path: PathLike) -> dict[str, Any]:
    try:
        value = parse_json("\n".join(read_lines(path)), path)
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise UserError(f"{path} does not hold a JSON object")
    return value


def is_json(start: list[str]) -> bool:
    """Whether a file's first lines open an object, or an array of objects. The very first may be a title."""
    return any(map(_JSON_START.match, start[:2]))


def read_json_records(path: PathLike, encoding: str | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Of JSON Lines, or of one array of objects, which is held in memory."""
    if not "".join(islice(filter(str.strip, read_lines(path, encoding)), 1)).lstrip().startswith("["):
        yield from read_json_lines(path, encoding)
        return
    text = "\n".join(read_lines(path, encoding))
    try:
        records = parse_json(text, path)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}, is not valid JSON: {error.msg}") from None
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    for record in records:
        if not isinstance(record, dict):
            raise UserError(f"{path} is an array with {record!r:.40} in it, where each item must be an object")
        earlier, start = start, text.index("{", end)
        _, end = decoder.raw_decode(text, start)
        line += text.count("\n", earlier, start)
        if _has_half_a_pair(text[start:end], record):
            raise UserError(f"{path}, line {line}, has half of a surrogate pair, which is no text")
        yield line, record


def _has_half_a_pair(text: str, record: Any) -> bool:
    return "\\ud" in text.lower() and bool(re.search("[\ud800-\udfff]", json.dumps(record, ensure_ascii=False)))


def read_json_lines(path: PathLike, encoding: str | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """The line number and the object of each line that is not blank."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            try:
                record = dict(**parse_json(line, f"{path}, line {number},"))
                if _has_half_a_pair(line, record):
                    raise ValueError
            except UserError:
                raise
            except (ValueError, TypeError):
                raise UserError(f"{path}, line {number}, is not a whole JSON object; write one a line") from None
            yield number, record


def require_short(texts: Iterable[object], what: str) -> None:
    if (size := sum(len(text) for text in texts if isinstance(text, str))) > LONGEST_INPUT:
        raise UserError(f"{what} has {size:,} characters, and {LONGEST_INPUT:,} are the most; split it")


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
