"""word2vec's text format: a line with the count and the width, and then a word and its numbers on each."""

import gzip
from collections.abc import Sequence

import numpy as np

from tfm.data.readers.text import first_lines, read_lines
from tfm.errors import UserError
from tfm.runtime.console import counted, warn
from tfm.runtime.paths import Path, PathLike, replacing


def read(path: PathLike) -> tuple[list[str], np.ndarray]:
    """GloVe's own files, which lack the first line, too. A word may hold spaces."""
    if ".bin" in Path(path).suffixes:
        raise UserError(f"{path} is binary; tfm reads word vectors as text, which gensim can save")
    top = [_cells(line) for line in first_lines(path, 1)]
    if not top:
        raise UserError(f"{path} is empty")
    headed = len(top[0]) == 2 and all(map(str.isdecimal, top[0]))
    width = int(top[0][1]) if headed else len(top[0]) - 1
    lines = ((number, _cells(line)) for number, line in enumerate(read_lines(path), 1) if line.strip())
    vectors: dict[str, np.ndarray] = {}
    count = 0
    for number, cells in lines:
        if headed and not count and cells == top[0]:
            continue
        try:
            vector = np.array(cells[-width:], np.float32)
            if not 0 < width < len(cells) or not np.isfinite(vector).all() or _numbers_go_on(cells[1:-width]):
                raise ValueError
        except ValueError:
            raise UserError(
                f"{path}, line {number}, is not a word and {counted(width, 'number')} with spaces between; "
                "a model is a run folder, a Hugging Face folder, or word vectors in word2vec's text format"
            ) from None
        vectors.setdefault(" ".join(cells[:-width]), vector)
        count += 1
    if count < 2 or (headed and count != int(top[0][0])):
        wanted = f"its first line says {top[0][0]}" if headed else "two are the least"
        raise UserError(f"{path} has {counted(count, 'vector')}, and {wanted}; it may have been cut short")
    if count > len(vectors):
        warn(f"{path} repeats {counted(count - len(vectors), 'word')}; the first vector of each is kept")
    return list(vectors), np.stack(list(vectors.values()))


def write(out: Path, words: Sequence[str], vectors: np.ndarray) -> None:
    if out.exists():
        raise UserError(f"--out {out} exists; give the name of a new file")
    if spaced := next((word for word in words if " " in word), None):
        raise UserError(f"word2vec's format cannot hold a word with a space, such as {spaced[:60]!r}")
    out.parent.mkdir(parents=True, exist_ok=True)
    numbers = " %.9g" * vectors.shape[1]
    with (
        replacing(out) as partial,
        partial.open("wb") as raw,
        gzip.GzipFile(out.name, "wb", fileobj=raw) if out.suffix.lower() == ".gz" else raw as file,
    ):
        file.write(f"{len(words)} {vectors.shape[1]}\n".encode())
        for word, vector in zip(words, vectors, strict=True):
            file.write(f"{word}{numbers % tuple(vector.tolist())}\n".encode())


def _cells(line: str) -> list[str]:
    """Other kinds of space may be words."""
    return [cell for cell in line.replace("\t", " ").split(" ") if cell]


def _numbers_go_on(extra: list[str]) -> bool:
    """Whether what would be the end of a word with spaces is one number too many."""
    return bool(extra) and extra[-1].lstrip("-").replace(".", "", 1).isdecimal() and "." in extra[-1]
