"""A user's file as bytes: what the user says of its format, what its first bytes say, and its compression."""

import contextlib
import importlib
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from tfm.config import Config, option
from tfm.errors import UserError, first_line
from tfm.runtime.paths import PathLike, as_path, is_remote

T = TypeVar("T")
Kind = Literal["text", "Parquet", "spreadsheet", "zip", "tar"]
Quoting = Literal["auto", "csv", "none"]
# The module that opens each kind of compressed stream, by the bytes that it starts with.
_COMPRESSIONS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d(1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ\0": "lzma",
    rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
}
_KINDS: dict[bytes, Kind] = {
    rb"PAR1[\x00-\x1f]": "Parquet",
    rb"\xd0\xcf\x11\xe0": "spreadsheet",
    rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetype)": "spreadsheet",
    rb"PK(\x03\x04|\x05\x06)": "zip",
    rb".{257}ustar[\0 ]": "tar",
}


@dataclass(frozen=True, kw_only=True)
class Format(Config):
    encoding: str | None = option(None, "Of the data files, such as gbk or utf-16; UTF-8 if not set.")
    separator: str | None = option(None, "The character between a table's columns, or 'tab'; found if not set.")
    quoting: Quoting = option("auto", "Whether quotation marks wrap cells, as in CSV, or are only text.")

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, TypeError, ValueError):
            raise UserError(f"--encoding must name an encoding of text, such as gbk; not {self.encoding!r}") from None
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not re.fullmatch(r'[^"\r\n]', str(self.separator)):
            raise UserError(f"--separator must be one character, or 'tab'; not {self.separator!r}")


USUAL = Format()


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


@contextlib.contextmanager
def open_bytes(path: PathLike) -> Iterator[Any]:
    """Decompressed. Any fault in reading it, here or in the block, names the file."""
    faults: list[type[Exception]] = [OSError, EOFError]
    try:
        with contextlib.ExitStack() as stack:
            file: Any = stack.enter_context(as_path(path).open("rb"))
            file = file if hasattr(file, "peek") else io.BufferedReader(file)
            for start, name in _COMPRESSIONS.items():
                if re.match(start, file.peek(10)):
                    library = importlib.import_module(name)
                    faults += _faults_of(library)
                    file = io.BufferedReader(stack.enter_context(library.open(file)))
                    break
            yield file
    except tuple(faults) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or first_line(error)}") from None


def _faults_of(library: Any) -> list[type[Exception]]:
    owner = getattr(library, "zlib", library)
    return [getattr(owner, name) for name in ("error", "LZMAError", "ZstdError") if hasattr(owner, name)]


class Watch:
    """Notices that files are no longer as they were when it was made.

    Training reads its data several times, and stores what one pass makes under the digest that another found.
    """

    def __init__(self, *paths: PathLike) -> None:
        self._stamps = [(path, _stamp(path)) for path in paths]

    def over(self, items: Iterable[T]) -> Iterator[T]:
        """A pass over what the files hold. A change is the cause of any fault that the pass meets."""
        self._require_unchanged()
        try:
            yield from items
        except UserError:
            self._require_unchanged()
            raise
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        for path, stamp in self._stamps:
            if _stamp(path) != stamp:
                raise UserError(f"{path} changed while it was being read; run this again when nothing is writing it")


def _stamp(path: PathLike) -> tuple[int, float] | None:
    """Its size, and when it was written."""
    try:
        if is_remote(path):
            remote = as_path(path).stat()
            return remote.length, remote.mtime
        local = os.stat(path)
    except OSError:  # its reader says why
        return None
    return local.st_size, local.st_mtime_ns


def kind_of(file: Any, path: PathLike) -> Kind:
    """Of what `open_bytes` gave. An archive is refused."""
    found = [kind for start, kind in _KINDS.items() if re.match(start, file.peek(300), re.DOTALL)]
    kind: Kind = found[0] if found else "text"
    if kind in ("zip", "tar"):
        raise UserError(f"{path} is a {kind} archive; unpack it, and give the files in it")
    return kind


def file_kind(path: PathLike) -> Kind:
    require_rereadable(path)
    with open_bytes(path) as file:
        return kind_of(file, path)


def suffixes(path: PathLike) -> list[str]:
    return [suffix.lower() for suffix in as_path(path).suffixes]


def last_suffix(path: PathLike) -> str:
    """Before any of a compression."""
    return ["", *(suffix for suffix in suffixes(path) if suffix not in (".gz", ".bz2", ".xz", ".zst"))][-1]


def require_rereadable(path: PathLike) -> None:
    if os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path):
        raise UserError(f"{path} is a pipe or a device, and it has to be read more than once; save it to a file")


def may_be_text(path: PathLike) -> bool:
    """Whether it is a string that names no file, and has neither a folder's slash nor a file's extension."""
    return isinstance(path, str) and not os.path.exists(path) and not re.search(r"^\S*/|\.\w{1,7}$|^\S*\*", path)


def refuse_text_as_path(path: PathLike, remedy: str) -> None:
    if may_be_text(path):
        raise UserError(f"cannot read {str(path)[:60]}: No such file; if that is the text itself, {remedy}")
