"""Documents of raw text: from files, folders and globs, from a table's column, or from Python."""

import copy
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, Self, get_args

from tfm.data.readers.columns import column_numbers, find_header, refuse_extra_cells, require_cells
from tfm.data.readers.delimited import SAMPLE_ROWS, usual_width
from tfm.data.readers.files import (
    USUAL,
    Format,
    Watch,
    file_kind,
    is_path,
    may_be_text,
    require_rereadable,
    suffixes,
)
from tfm.data.readers.records import Records, as_cell, as_items, flattened, is_binary, is_in_memory
from tfm.data.readers.tables import Row, Table, find_records, name_of, named
from tfm.data.readers.text import fingerprint, first_lines, read_lines
from tfm.data.readers.wrapping import unwrapped
from tfm.errors import UserError
from tfm.runtime.console import listed, warn
from tfm.runtime.paths import PathLike

Split = Literal["blank", "line", "file"]
Paragraphs = Iterable[tuple[int, str]]  # each with the number of its document
Paths = PathLike | Sequence[PathLike]
TextColumns = Sequence[int | str]
_OPENING = re.compile(r"""<doc(?:\s(?:"[^"]*"|[^>"])*)?>""", re.IGNORECASE)
_LOOSE_OPENING = re.compile(r"<doc\s.*>", re.IGNORECASE)  # whose title has a quotation mark
_CLOSING = re.compile(r"</doc>\s*(?=<doc[\s>]|$)", re.IGNORECASE)
_NAMES = re.compile(r"""(?:"?[\w.-]*"?[,;\t])+"?[\w.-]*"?""")


class Texts(list[str]):
    """Documents that were given in Python."""

    def __init__(self, texts: Iterable[str]) -> None:
        super().__init__(texts)
        for number, text in enumerate(self):
            if not isinstance(text, str):
                raise UserError(f"text {number} is not a string: {text!r:.80}")


def as_texts(texts: Any) -> Any:
    """What `Documents` takes, from the keyword `texts`: strings, or a table."""
    if isinstance(texts, str):
        raise UserError("texts takes a list of documents, not one string; a file goes in text=")
    items = as_items(texts)
    return items if items and all(map(is_in_memory, items)) else Texts(items)


class Prose:
    """Documents whose lines are joined where they were wrapped at a fixed width."""

    unwraps = True

    def line_by_line(self) -> Self:
        """The same, with every line a paragraph."""
        other = copy.copy(self)
        other.unwraps = False
        return other


class Documents(Prose):
    """Gives (document number, paragraph), any number of times. No document of a text file is ever held whole.

    Each path or object that is given is one corpus. A pass leaves the first document of each in `starts`.
    """

    def __init__(
        self, data: Any, split: Split | None = None, columns: TextColumns | None = None, format: Format = USUAL
    ) -> None:
        if split not in (None, *get_args(Split)):
            raise UserError(f"--documents must be blank, line or file, not {split!r}")
        self._split, self._format = split, format
        self._columns = [columns] if isinstance(columns, int | str) else columns
        self.given = [data] if isinstance(data, Texts) else as_items(data)
        self.names = ["the given texts" if isinstance(corpus, Texts) else name_of(corpus) for corpus in self.given]
        self.files: list[Path] = []
        self.starts: list[int] = []
        self._corpora: list[list[Any]] = []
        self._read_as_prose: set[Path] = set()
        seen: set[Path] = set()
        for corpus in self.given:
            if is_path(corpus):
                files = [file for file in expand(corpus) if file.resolve() not in seen]
                seen.update(map(Path.resolve, files))
                self.files += files
                self._corpora.append(files)
            elif is_in_memory(corpus) or isinstance(corpus, Texts):
                self._corpora.append([corpus])
            else:
                raise UserError(f"{corpus!r:.60} is neither a path nor a table; give documents as texts=[...]")
        self._watch = Watch(*self.files)

    def __str__(self) -> str:
        return listed(self.names, 3)

    def fingerprint(self) -> list[object] | None:
        if not all(map(is_path, self.given)):
            return None
        reading = self._split, self._columns, repr(self._format), self.unwraps
        return [fingerprint(self.files), list(map(len, self._corpora)), *reading]

    def __iter__(self) -> Iterator[tuple[int, str]]:
        return self._watch.over(self._numbered())

    def _numbered(self) -> Iterator[tuple[int, str]]:
        number, begun, starts = 0, False, []
        for corpus in self._corpora:
            starts.append(number)
            for source in corpus:
                for paragraph in chain(self._paragraphs(source), [None]):
                    if paragraph is None:
                        number, begun = number + begun, False
                    elif paragraph := paragraph.strip():
                        begun = True
                        yield number, paragraph
        self.starts = starts

    def _paragraphs(self, source: Any) -> Iterable[str | None]:
        """None stands where a document ends. Markup is always read as markup; `split` only moves the ends."""
        paragraphs: Iterable[str | None]
        split, encoding = self._split, self._format.encoding
        if (texts := self._texts(source)) is not None:
            paragraphs = chain.from_iterable((*map(str.rstrip, text.split("\n")), None) for text in texts)
        elif any(map(_is_markup, first_lines(source, 5, encoding))):
            paragraphs = chain.from_iterable(map(_unmarked, read_lines(source, encoding)))
        else:
            paragraphs, split = map(str.rstrip, read_lines(source, encoding)), split or "blank"
        if self.unwraps and split != "line":
            paragraphs = unwrapped(paragraphs)
        if split is None:
            return paragraphs
        if split == "line":
            return chain.from_iterable((paragraph, None) for paragraph in paragraphs)
        return filter(None, paragraphs) if split == "file" else (paragraph or None for paragraph in paragraphs)

    def _texts(self, source: Any) -> Iterable[str] | None:
        """A text for each row, unless it is a file of running text."""
        if isinstance(source, Texts):
            return source
        numbered = any(str(column).isdecimal() for column in self._columns or ())
        if (records := find_records(source, self._format)) and not numbered:
            return _fields(records(), name_of(source), list(map(str, self._columns or ["text"])))
        surely = bool(records or self._columns or self._format.separator) or file_kind(source) != "text"
        if not surely and not {".csv", ".tsv"} & set(suffixes(source)) and not self._has_header(source):
            return None
        table = Table(source, self._format, lone_column=True)
        try:
            sample = list(islice((row for row in table if not row.blank), SAMPLE_ROWS))
        except UserError:
            if surely or self._has_header(source):
                raise
            self._warn_of_prose(source)
            return None
        index = find_header(sample, self._columns or ["text"], None, _names_text) if sample else None
        if index is None:
            return _cells(table, sample, None, self._columns or [])
        even = usual_width(row.cells for row in sample)[1] >= max(1, 0.9 * len(sample) - 1)
        if not surely and not even and not _names_text(sample[index]):
            self._warn_of_prose(source)
            return None
        return _cells(table, sample, sample[index], self._columns or ["text"])

    def _warn_of_prose(self, file: Path) -> None:
        if file not in self._read_as_prose:
            warn(f"{file} has no even columns, so its lines are read whole; if it is a table, give --text-columns")
        self._read_as_prose.add(file)

    def _has_header(self, file: PathLike) -> bool:
        lines = first_lines(file, 3, self._format.encoding)
        return any(_NAMES.fullmatch(line) and "text" in re.split(r'[",;\t]', line.lower()) for line in lines)


def expand(paths: Paths) -> list[Path]:
    """The files that these files, folders and globs name, each once."""
    given: Any = [paths] if is_path(paths) else paths
    return list({file.resolve(): file for path in given for file in _expand(path)}.values())


def _expand(path: PathLike) -> list[Path]:
    matches = [Path(path)] if os.path.exists(path) else sorted(map(Path, glob.glob(str(path), recursive=True)))
    files = []
    for match in matches:
        require_rereadable(match)
        inside = (file for file in match.rglob("*") if not any(p[0] == "." for p in file.relative_to(match).parts))
        files += sorted(filter(Path.is_file, inside)) if match.is_dir() else [match]
    if not files and may_be_text(path):
        raise UserError(
            f"there is no file at {str(path)[:60]}; if that is the text itself, "
            'pretrain takes it as texts=[...], and evaluate as {"text": [...]}'
        )
    if not files:
        raise UserError(f"there is no file at {path}")
    return files


def _names_text(row: Row) -> bool:
    return bool(named(row.names, "text"))


def _is_markup(line: str) -> bool:
    line = line.strip()
    return bool(_OPENING.match(line) or _LOOSE_OPENING.fullmatch(line) or _CLOSING.match(line))


def _unmarked(line: str) -> list[str | None]:
    """A tag counts at the start of a line, at its end, and between two documents on one line."""
    line = line.strip()
    if "<" not in line:
        return [line]
    found: list[str | None] = []
    for number, part in enumerate(_CLOSING.split(line)):
        if number:
            found.append(None)
        if opening := _OPENING.match(part) or _LOOSE_OPENING.fullmatch(part):
            found.append(None)
            part = part[opening.end() :]
        if part := part.strip():
            found.append(part)
    return found


def _fields(records: Records, source: str, columns: list[str]) -> Iterator[str]:
    for line, record in records:
        where = f"{source}, line {line},"
        fields = flattened(record, where)
        names, values = list(fields), list(fields.values())
        found = [[values[number] for number in named(names, column)] for column in columns]
        for column, matches in zip(columns, found, strict=True):
            if len(matches) != 1 or not (isinstance(matches[0], str | bytes) or as_cell(matches[0]) == ""):
                raise UserError(
                    f'{where} has no text in one "{column}" field; give --text-columns from {listed(names, 12)}'
                )
            if is_binary(matches[0]):
                raise UserError(f'{where} has bytes in "{column}" that are not UTF-8; decode them')
        yield "\n".join(as_cell(matches[0]) for matches in found)


def _cells(table: Table, sample: list[Row], header: Row | None, columns: TextColumns) -> Iterator[str]:
    if not sample:
        return
    numbers = column_numbers(table, header or sample[0], columns, "--text-columns")
    width = len(header.cells) if header else usual_width(row.cells for row in sample)[0]
    for row in table:
        if not row.blank and (not header or (row.line > header.line and row.cells != header.cells)):
            refuse_extra_cells(table, row, width)
            require_cells(table, row, max(numbers) + 1)
            yield "\n".join(row.cells[number] for number in numbers)
