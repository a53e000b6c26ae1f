"""What reaches a terminal. Progress and warnings go to standard error."""

import contextlib
import json
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

_CONTROLS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")
_muted = ContextVar("muted", default=False)


def printable(text: str) -> str:
    """One line that a terminal shows and does not obey: control characters are spelled out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def json_line(value: object) -> str:
    """Readable in any script, and one line for any reader. JSON has no NaN, so a score that is undefined is null."""
    text = json.dumps(value, ensure_ascii=False)
    if "NaN" in text or "Infinity" in text:
        text = json.dumps(json.loads(text, parse_constant=lambda _: None), ensure_ascii=False)
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def say(message: str) -> None:
    if not _muted.get():
        print(printable(message), file=sys.stderr, flush=True)


@contextlib.contextmanager
def muted(on: bool) -> Iterator[None]:
    token = _muted.set(on)
    try:
        yield
    finally:
        _muted.reset(token)


def warn(message: str) -> None:
    say(f"warning: {message}")


def quoted(example: object, most: int = 60) -> str:
    """The start of a user's text or value, for a message."""
    if isinstance(example, str):
        return repr(example[:most] + "..." * (len(example) > most))
    return f"{example!r:.{most}}"


def listed(names: Sequence[str], most: int) -> str:
    shown = ", ".join(names[:most])
    return f"{shown}, ..." if len(names) > most else shown


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def display_width(text: str) -> int:
    """In columns, of which a Chinese character takes two."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
