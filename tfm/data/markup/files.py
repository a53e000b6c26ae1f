"""A file goes in, and one of the same format comes out, with only its text changed."""

import importlib
import re
from typing import NamedTuple

from tfm.data.markup.inlines import Translate
from tfm.data.readers.files import is_path, last_suffix
from tfm.data.readers.text import open_text, read_lines
from tfm.errors import UserError
from tfm.runtime.extras import require
from tfm.runtime.paths import PathLike

LARGEST = 2**26  # bytes of a file, all of which is held in memory
_OTHER_CHARSET = re.compile(r"""<meta[^>]{0,200}charset=["']?+(?!utf-?8)""", re.IGNORECASE)


class FileFormat(NamedTuple):
    suffixes: tuple[str, ...]
    module: str  # whose `translated` takes a file's content, its name and a `Translate`
    library: str


HTML = FileFormat((".html", ".htm", ".xhtml"), "html_file", "html")
PO = FileFormat((".po", ".pot"), "po_file", "polib")
XLIFF = FileFormat((".xlf", ".xliff"), "xliff_file", "lxml")
FORMATS = (
    HTML,
    FileFormat((".md", ".markdown"), "markdown_file", "markdown_it"),
    PO,
    XLIFF,
    FileFormat((".srt",), "srt_file", "srt"),
)


def format_of(path: PathLike) -> FileFormat | None:
    return next((format for format in FORMATS if last_suffix(path) in format.suffixes), None)


def require_file_format(path: PathLike) -> FileFormat:
    if not (format := is_path(path) and format_of(path)):
        raise UserError(f"{path!s:.200} is not named as a file of {', '.join(one.suffixes[0] for one in FORMATS)}")
    return format


def translated_file(path: PathLike, encoding: str | None, translate: Translate) -> bytes:
    """In UTF-8, with the line ends of the original. A page keeps its encoding, which it may name."""
    format = require_file_format(path)
    require(format.library, "documents", f"translating {path}")
    translated = importlib.import_module(f"tfm.data.markup.{format.module}").translated
    with open_text(path) as file:
        content = file.read(LARGEST + 1)
    if not content:
        raise UserError(f"{path} is empty")
    if len(content) > LARGEST:
        raise UserError(f"{path} has over {LARGEST:,} bytes, which are the most; split it")
    if format is XLIFF:  # XML names its own encoding
        return translated(content, str(path), translate)

    text = "".join(read_lines(path, encoding, exact=True))
    line_end = "\r\n" if "\r\n" in text else "\r" if "\n" not in text and "\r" in text else "\n"
    new = translated(text.replace("\r\n", "\n").replace("\r", "\n"), str(path), translate).replace("\n", line_end)
    mark = "\ufeff" if content.startswith("\ufeff".encode()) and format is not PO else ""  # msgfmt refuses one
    if format is HTML and not encoding and content.isascii() and _OTHER_CHARSET.search(text):
        encoding = "ascii"
    return (mark + new).encode((encoding if format is HTML else None) or "utf-8", "xmlcharrefreplace")
