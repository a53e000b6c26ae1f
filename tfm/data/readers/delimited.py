"""CSV and TSV: which character parts the cells, and whether quotation marks wrap them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tfm.data.readers.files import Format, suffixes
from tfm.data.readers.text import first_lines, read_lines
from tfm.errors import UserError
from tfm.runtime.console import warn
from tfm.runtime.paths import PathLike

SAMPLE_ROWS, LONGEST_CELL = 200, 2**24
_EXCEL_HINT = re.compile(r"sep=(.)\s*")
_WITH_DOUBLED_MARKS = re.compile(r'"[^"]*(?:""[^"]*)+"')


class Delimited:
    """`separator` is None if nothing parts the lines into columns."""

    def __init__(self, path: PathLike, format: Format) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
        self.path, self.format = path, format
        if format.quoting == "csv":  # under which a CR may be a cell's text
            sample = list(islice(filter(str.strip, read_lines(path, format.encoding)), SAMPLE_ROWS))
        else:
            sample = first_lines(path, SAMPLE_ROWS, format.encoding)
        hint = _EXCEL_HINT.fullmatch(sample[0]) if sample else None
        self._hinted = bool(hint)
        self.separator = format.separator or (hint[1] if hint else self._find_separator(sample))
        self._quoted = {"csv": True, "none": False}.get(format.quoting)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        return self.rows()

    def rows(self, verbatim: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The line that each row starts on, and its cells. If `verbatim`, they keep every space and every CR."""
        separator = self.separator or ("\t" if ".tsv" in suffixes(self.path) else ",")
        if self._quoted is None:
            self._quoted = separator != "\t" or self._is_quoted_as_by_a_spreadsheet()
        if self._quoted:
            rows = self._quoted_rows(separator, verbatim)
        else:
            rows = enumerate((line.split(separator) for line in self._lines()), 1)
        return islice(rows, self._hinted, None)

    def _lines(self) -> Iterator[str]:
        return read_lines(self.path, self.format.encoding)

    def _quoted_rows(self, separator: str, verbatim: bool) -> Iterator[tuple[int, list[str]]]:
        if self.format.quoting == "csv" or verbatim:
            lines = read_lines(self.path, self.format.encoding, exact=True)
        else:
            lines = (line + "\n" for line in self._lines())
        # Text that was typed has a space after each comma. A spreadsheet's TSV has none that are not the cell's.
        read: list[str] = []
        reader = csv.reader(
            _remembered(lines, read), delimiter=separator, strict=True, skipinitialspace=separator != "\t"
        )
        line = 1
        try:
            for cells in reader:
                yield line, _with_spaces(cells, read, separator) if verbatim else cells
                read.clear()
                line = reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise UserError(
                    f"{self.path}, line {line}, has a cell of over {LONGEST_CELL:,} characters, or an unclosed quote"
                ) from None
            raise UserError(
                f"{self.path}, line {line}, is not valid CSV ({error}); mend its quotes, or give --quoting none"
            ) from None

    def _find_separator(self, sample: list[str]) -> str | None:
        names, tabbed = suffixes(self.path), sum("\t" in line for line in sample)
        if not sample or (tabbed and ".tsv" in names):
            return "\t"
        shares = {mark: self._even_share(sample, mark) for mark in "|;,"}
        best = max(shares, key=shares.__getitem__)
        # Sentences are full of commas, so they part columns only where the file says so or nearly every row agrees.
        nearly_all = 0.9 - (len(sample) > 5) / len(sample)  # one row may be a title
        other = best if shares[best] and (".csv" in names or shares[best] >= nearly_all) else None
        unquoted = usual_width(line.split("\t") for line in sample)[1] / len(sample)
        by_tabs = max(unquoted, self._even_share(sample, "\t"))
        if by_tabs < 0.5 and 2 * tabbed < len(sample):
            return other
        if not other or by_tabs > shares[other] or (by_tabs == shares[other] and ".csv" not in names):
            return "\t"
        # A tab inside quotation marks is text.
        if ".csv" in names and (shares[other] > by_tabs or not self._even_share(sample, "\t", strict=True)):
            return other
        raise UserError(
            f"{self.path} splits into columns both at tabs and at {other!r}; "
            f"give --separator tab or --separator {other!r}"
        )

    def _even_share(self, sample: list[str], mark: str, strict: bool = False) -> float:
        """The share of the rows that have the usual number of cells, if that is two or more."""
        lines = [line.replace("\r", " ") + "\n" for line in sample]
        quoting = csv.QUOTE_NONE if self.format.quoting == "none" else csv.QUOTE_MINIMAL
        try:
            rows = list(csv.reader(lines, delimiter=mark, strict=strict, quoting=quoting))  # type: ignore[arg-type]
        except csv.Error:
            return 0
        return usual_width(rows)[1] / len(rows)

    def _is_quoted_as_by_a_spreadsheet(self) -> bool:
        """From the whole of a TSV file. Most corpora have no quoting, and their quotation marks are text."""
        try:
            signs = _signs_of_quoting(self._lines())
        except csv.Error:
            signs = {"unquoted"}
        if "unquoted" not in signs and signs - {"wrapped"}:
            return True
        for number, line in enumerate(self._lines() if signs else (), 1):
            marked = [cell for cell in line.split("\t") if '"' in cell and cell != '"']  # a lone mark is a token
            if (marked and "wrapped" in signs) or any(map(_WITH_DOUBLED_MARKS.fullmatch, marked)):
                warn(
                    f"{self.path}, line {number}, can be read in two ways, and its quotation marks are kept as text; "
                    "--quoting csv reads them as wrapping a cell, and --quoting none says that they are text: "
                    f"{marked[0][:60]!r}"
                )
                break
        return False


def _remembered(lines: Iterable[str], read: list[str]) -> Iterator[str]:
    for line in lines:
        read.append(line)
        yield line


def _with_spaces(cells: list[str], lines: list[str], separator: str) -> list[str]:
    """The cells of these lines with the spaces that they start with, unless a quoted one follows such a space."""
    spaced = next(csv.reader(lines, delimiter=separator))
    return spaced if list(map(str.strip, spaced)) == list(map(str.strip, cells)) else cells


def _signs_of_quoting(lines: Iterable[str]) -> set[str]:
    """What shows that a program has quoted these cells. "wrapped" alone does not, and "unquoted" rules it out."""
    read: list[str] = []
    signs, every_row, bare_comma = set(), True, False
    line_widths: Counter[int] = Counter()
    row_widths: Counter[int] = Counter()
    for cells in csv.reader((line + "\n" for line in _remembered(lines, read)), delimiter="\t", strict=True):
        line_widths.update(line.count("\t") for line in read if line.strip())
        text = "\n".join(read)
        read.clear()
        if not text.strip():
            continue
        row_widths[len(cells)] += 1
        every_row &= text.startswith('"')
        if '"' not in text:
            bare_comma |= "," in text
            continue
        place = 0
        for cell in cells:
            if text.startswith('"', place):
                signs |= {"wrapped", *(sign for sign in '",' if sign in cell)}
                place += 2 + cell.count('"')
            elif '"' in cell:
                return {"unquoted"}
            else:
                bare_comma |= "," in cell
            place += len(cell) + 1
    if bare_comma:  # Excel quotes every cell that has a comma
        signs.discard(",")
    if signs and every_row:
        signs.add("every row")
    if signs and _uneven(row_widths) < _uneven(line_widths):
        signs.add("a tab or a line break inside")
    return signs


def _uneven(widths: Counter[int]) -> int:
    return widths.total() - max(widths.values())


def usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)
