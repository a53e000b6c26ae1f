"""Documents of raw text, from files, folders and globs."""

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from os import PathLike as FileName
from pathlib import Path
from typing import Literal, get_args

from tfm.data.readers.text import fingerprint, first_lines, is_json, read_json_lines, read_lines, require_rereadable
from tfm.errors import UserError
from tfm.runtime.console import listed
from tfm.runtime.paths import PathLike

Split = Literal["blank", "line", "file"]
Paragraphs = Iterable[tuple[int, str]]  # each with the number of its document
Paths = PathLike | Sequence[PathLike]
_DOC_TAG = re.compile(r"<doc(\s.*)?>|</doc>", re.IGNORECASE)


class Documents:
    """Gives (document number, paragraph), any number of times. No document is ever held whole."""

    def __init__(self, paths: Paths, split: Split | None = None) -> None:
        if split not in (None, *get_args(Split)):
            raise UserError(f"--documents must be blank, line or file, not {split!r}")
        self.paths = [paths] if isinstance(paths, str | FileName) else list(paths)
        self.files, self.split = expand(self.paths), split

    def __str__(self) -> str:
        return listed([str(path) for path in self.paths], 3)

    def fingerprint(self) -> list[object]:
        return [fingerprint(self.files), self.split]

    def __iter__(self) -> Iterator[tuple[int, str]]:
        number, begun = 0, False
        for file in self.files:
            for paragraph in chain(_paragraphs(file, self.split), [None]):
                if paragraph is None:
                    number, begun = number + begun, False
                elif paragraph := paragraph.strip():
                    begun = True
                    yield number, paragraph


def expand(paths: Paths) -> list[Path]:
    """The files that these files, folders and globs name, each once."""
    given = [paths] if isinstance(paths, str | FileName) else paths
    return list({file.resolve(): file for path in given for file in _expand(path)}.values())


def _expand(path: PathLike) -> list[Path]:
    matches = [Path(path)] if Path(path).exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
    files = []
    for match in matches:
        require_rereadable(match)
        inside = (file for file in match.rglob("*") if not any(p[0] == "." for p in file.relative_to(match).parts))
        files += sorted(filter(Path.is_file, inside)) if match.is_dir() else [match]
    if not files:
        raise UserError(f"there is no file at {path}")
    return files


def _paragraphs(file: Path, split: Split | None) -> Iterable[str | None]:
    """None stands where a document ends. Markup is always read as markup; `split` only moves the ends."""
    start = [line.strip() for line in first_lines(file, 5)]
    lines = (line.strip() for line in read_lines(file))
    paragraphs: Iterable[str | None]
    if any(map(_DOC_TAG.fullmatch, start)):
        paragraphs = (None if _DOC_TAG.fullmatch(line) else line for line in lines)
    elif is_json(start):
        paragraphs = _json_lines(file)
    else:
        paragraphs, split = lines, split or "blank"
    if split is None:
        return paragraphs
    if split == "line":
        return chain.from_iterable((paragraph, None) for paragraph in paragraphs)
    return filter(None, paragraphs) if split == "file" else (paragraph or None for paragraph in paragraphs)


def _json_lines(file: Path) -> Iterator[str | None]:
    for number, record in read_json_lines(file):
        texts = [value for key, value in record.items() if key.lower() == "text"]
        if len(texts) != 1 or not isinstance(texts[0], str):
            raise UserError(f'{file}, line {number}, is not a JSON object with text in one "text" field')
        yield from texts[0].split("\n")
        yield None
