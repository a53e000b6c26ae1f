"""Files that score word vectors: pairs of words with how alike they are, and analogies."""

import re
from collections.abc import Iterator
from typing import Any

from tfm.data.readers.columns import as_number
from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.files import file_kind
from tfm.data.readers.labelled import read_labelled
from tfm.data.readers.text import first_lines, read_lines
from tfm.errors import UserError
from tfm.runtime.paths import PathLike


def is_analogies(path: PathLike, encoding: str | None = None) -> bool:
    """Whether most of the first lines are four words with no number, or name a section."""
    rows = [_cells(line) for line in first_lines(path, 20, encoding)] if file_kind(path) == "text" else []
    return 2 * sum(row[:1] == [":"] or (len(row) == 4 and not any(map(as_number, row))) for row in rows) > len(rows)


def read_analogies(path: PathLike, encoding: str | None = None) -> Iterator[Example]:
    """`a b c d` says that a is to b as c is to d. A line that starts with `:` or `#` is a heading."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if (cells := _cells(line)) and cells[0][0] not in ":#":
            if len(cells) != 4:
                raise UserError(f"{path}, line {number}, is not four words; start a heading with ':'")
            yield Example(tuple(cells), None, str(path), (number,))


def read_similarities(data: Any, asked: Columns) -> list[Example]:
    examples, _ = read_labelled(data, asked, numeric=True, spaced=True, most_texts=2)
    if len(examples[0].texts) != 2:
        raise UserError(f"{examples[0].source} needs two words and a score in each row; --text-columns picks the words")
    return examples


def _cells(line: str) -> list[str]:
    return re.findall(r'[^\s,;|"]+', line)
