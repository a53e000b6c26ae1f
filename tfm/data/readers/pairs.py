"""Sentence pairs: from two aligned files, one file of pairs, or Python. Each can be read any number of times."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from os import PathLike as FileName

from tfm.data.readers.headers import find_header
from tfm.data.readers.tables import (
    KEYS_LINE,
    SAMPLE_ROWS,
    Row,
    column_numbers,
    describe_columns,
    read_rows,
    refuse_extra_cells,
    usual_width,
)
from tfm.data.readers.text import fingerprint, read_lines, require_rereadable
from tfm.errors import UserError
from tfm.runtime.console import say
from tfm.runtime.paths import PathLike

Pair = tuple[str, str]

# A first row that has such a name above both sentences is a header.
_COLUMN_NAME = re.compile(
    r"((source|target|src|tgt|trg|input|output|text|sentence|translation|original|reference"
    r"|english|chinese|german|french|spanish|japanese|korean|russian|italian|portuguese|arabic|deutsch"
    r"|en|eng|zh|zho|cmn|cn|de|deu|fr|fra|es|spa|ja|jpn|ko|kor|ru|rus|it|ita|pt|por|ar|ara"
    r"|英文|英语|中文|汉语|原文|译文|源文|翻译)[ _-]?\d?)+",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[\d.,+-]*")


@dataclass(frozen=True)
class AlignedFiles:
    source: PathLike
    target: PathLike

    def __post_init__(self) -> None:
        require_rereadable(self.source)
        require_rereadable(self.target)

    def __str__(self) -> str:
        return f"{self.source} and {self.target}"

    def fingerprint(self) -> list[object]:
        return [fingerprint([self.source, self.target])]

    def __iter__(self) -> Iterator[Pair]:
        sources = targets = 0
        for source, target in zip_longest(read_lines(self.source), read_lines(self.target)):
            sources += source is not None
            targets += target is not None
            if source is not None and target is not None:
                yield source.strip(), target.strip()
        if sources != targets:
            raise UserError(
                f"{self.source} has {sources} lines and {self.target} has {targets}; "
                "line N of one must be the translation of line N of the other"
            )


class PairsFile:
    def __init__(self, path: PathLike, columns: Sequence[int | str] | None = None) -> None:
        require_rereadable(path)
        self.path = path
        sample = list(islice((row for row in read_rows(path) if not row.blank), SAMPLE_ROWS))
        if not sample:
            raise UserError(f"{path} is empty")
        first = sample[0]
        self.width, _ = usual_width(row.cells for row in sample)
        self._check_width(first, needed=2)
        if sum(map(bool, first.cells)) == 1:
            raise UserError(f"{path}, line {first.line}, has text in one column only; remove it if it is a title")
        self.columns = column_numbers(path, first, columns or (0, 1), "--columns")
        if len(self.columns) != 2 or self.columns[0] == self.columns[1]:
            raise UserError("--columns takes two different columns: the source's, then the target's")

        def is_known(row: Row) -> bool:
            return all(_COLUMN_NAME.fullmatch(row.cells[column]) for column in self.columns)

        has_header = find_header([first], columns or (), None, is_known) is not None
        self.header_line = first.line if has_header else None
        if has_header:
            if not columns and first.cells[1].lower().startswith(("source", "src", "原文", "源文")):
                self.columns.reverse()
            source, target = (first.cells[column] for column in self.columns)
            found = f"line {first.line} is read as a header; " if first.line != KEYS_LINE else ""
            say(f"{path}: {found}the source is {source!r}, and the target {target!r}")
        if not columns:
            self._check_default_columns(sample)

    def __str__(self) -> str:
        return str(self.path)

    def fingerprint(self) -> list[object]:
        return [fingerprint([self.path]), self.columns, self.header_line]

    def __iter__(self) -> Iterator[Pair]:
        source, target = self.columns
        for row in read_rows(self.path):
            if row.blank:
                yield "", ""
            elif row.line != self.header_line:
                self._check_width(row, needed=max(self.columns) + 1)
                yield row.cells[source], row.cells[target]

    def _check_width(self, row: Row, needed: int) -> None:
        where = f"{self.path}, line {row.line},"
        if len(row.cells) < needed:
            raise UserError(f"{where} has {len(row.cells)} of {needed} columns; complete it, or remove it if a title")
        refuse_extra_cells(self.path, row, self.width)

    def _check_default_columns(self, sample: list[Row]) -> None:
        body = sample[1:]
        for column in self.columns:
            cells = [row.cells[column] for row in body if len(row.cells) > column]
            if self.width > 2 and cells and (all(map(_NUMBER.fullmatch, cells)) or len(set(cells)) <= len(cells) // 20):
                raise UserError(
                    f"column {column} of {self.path} does not hold sentences; "
                    f"give --columns from {describe_columns(sample[0])}"
                )
        if self.width > 2:
            say(f"{self.path}: reading columns 0 and 1; --columns picks others from {describe_columns(sample[0])}")


class PairsInMemory(list[Pair]):
    def __init__(self, pairs: Iterable[Sequence[str]]) -> None:
        for number, pair in enumerate(pairs):
            if isinstance(pair, str) or len(pair) != 2 or not all(isinstance(text, str) for text in pair):
                raise UserError(f"pair {number} is not two strings: {pair!r:.80}")
            self.append((pair[0].strip(), pair[1].strip()))

    def __str__(self) -> str:
        return "the given pairs"


def open_pairs(
    source: PathLike | None,
    target: PathLike | None,
    pairs: PathLike | Iterable[Sequence[str]] | None,
    columns: Sequence[int | str] | None,
    prefix: str = "--",
) -> Iterable[Pair] | None:
    """The pairs that the data flags name, or None if none is given."""
    if pairs is not None and (source is not None or target is not None):
        raise UserError(f"give either {prefix}pairs, or {prefix}source and {prefix}target")
    if isinstance(pairs, str | FileName):
        return PairsFile(pairs, columns)
    if pairs is not None:
        return PairsInMemory(pairs)
    if source is not None and target is not None:
        return AlignedFiles(source, target)
    if source is not None or target is not None:
        raise UserError(f"{prefix}source and {prefix}target go together; give both")
    return None
