"""A corpus, its queries and their judgements, in the layout of BEIR (Thakur et al. 2021)."""

import hashlib
import json
import math
import re
from array import array
from collections.abc import Container, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfm.data.readers.columns import Sheet, as_number, find_header, require_cells
from tfm.data.readers.files import USUAL, Format, is_path
from tfm.data.readers.records import as_cell, flattened
from tfm.data.readers.tables import Row, Table, find_records
from tfm.data.readers.text import require_short
from tfm.errors import UserError
from tfm.runtime.console import counted, listed, warn
from tfm.runtime.paths import Path, PathLike, as_path

_FILE = r"(\.(jsonl|json|parquet|tsv|csv|txt))?(\.(gz|bz2|xz|zst))?"
_IDS = ("_id", "id")
# The names of the columns of judgements.
_ROLES = tuple(
    map(
        re.compile,
        (r"(query|q)[ _-]?id", r"(corpus|doc|document|passage|p)[ _-]?id", "score|rel|relevance|label|grade"),
    )
)
TREC_WIDTH = 4  # a query, a column that is not used, a document and a grade


class Document(NamedTuple):
    """Or a query."""

    id: str
    text: str  # after any title
    place: str


class Judgement(NamedTuple):
    query: str
    document: str
    grade: float  # above 0 if they match
    line: int


class Judged(NamedTuple):
    """One split. Each judgement names one of the `queries`, and perhaps a document that is missing."""

    file: str
    judgements: list[Judgement]
    queries: dict[str, Document]
    documents: dict[str, Document]  # those that are judged
    missing_queries: int  # the judgements that were left out for that
    missing_documents: int


class Survey(NamedTuple):
    documents: int
    digest: str


class Collection:
    """The corpus is read a document at a time, as often as is needed."""

    def __init__(self, folder: PathLike, format: Format = USUAL) -> None:
        if not is_path(folder) or not as_path(folder).is_dir():
            raise UserError(f"--beir must be a folder with corpus.jsonl, queries.jsonl and qrels/, not {folder!s:.200}")
        self.folder, self._format = as_path(folder), format
        self._corpus = _file(self.folder, "corpus", ".jsonl")
        self._queries = _file(self.folder, "queries", ".jsonl")
        self._qrels = _file(self.folder, "qrels", "/")

    def __iter__(self) -> Iterator[Document]:
        return _documents(self._corpus, self._format)

    @property
    def files(self) -> list[Path]:
        return [self._corpus, self._queries, *self._qrels.iterdir()]

    @cached_property
    def survey(self) -> Survey:
        return _surveyed(self._corpus, self._format)

    def judged(self, split: str) -> Judged:
        file = _file(self._qrels, split, ".tsv")
        judgements = _judgements(file, self._format)
        _surveyed(self._queries, self._format)
        queries = _picked(_documents(self._queries, self._format), {one.query for one in judgements})
        queries = {id: query for id, query in queries.items() if query.text}
        documents = _picked(iter(self), {one.document for one in judgements})

        unasked = [one for one in judgements if one.query not in queries]
        judgements = [one for one in judgements if one.query in queries]
        unfound = [one for one in judgements if one.document not in documents]
        if not judgements:
            raise UserError(f"no judgement in {file} names a query of {self._queries}; check their ids")
        if len(unfound) == len(judgements):
            raise UserError(f"no judgement in {file} names a document of {self._corpus}; check their ids")
        if unasked:
            warn(
                f"{file}, line {unasked[0].line}, names the query {unasked[0].query!r}, which is missing or empty, "
                f"so it is left out ({counted(len(unasked), 'judgement')} in all)"
            )
        if unfound:
            warn(
                f"{file}, line {unfound[0].line}, names the document {unfound[0].document!r}, which is missing, "
                f"so no search can find it ({counted(len(unfound), 'judgement')} in all)"
            )
        return Judged(str(file), judgements, queries, documents, len(unasked), len(unfound))


def _file(folder: Path, stem: str, usual: str) -> Path:
    """Of a file and its compressed copy, the first is read."""
    names = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
    found = [name for name in names if re.fullmatch(re.escape(stem) + _FILE, name, re.IGNORECASE)]
    if not found:
        raise UserError(f"{folder} has no {stem}{usual}; it has {listed(names, 12) or 'nothing'}")
    if not all(name.startswith(found[0]) and "." in name.removeprefix(found[0])[:1] for name in found[1:]):
        raise UserError(f"{folder} has {' and '.join(found)}; keep one of them")
    return folder / found[0]


def _documents(file: Path, format: Format) -> Iterator[Document]:
    records = find_records(file, Format(encoding=format.encoding))
    if not records:
        raise UserError(f'{file} must have a line of JSON for each text, such as {{"_id": "1", "text": "..."}}')
    for line, record in records():
        place = f"{file}, line {line},"
        fields = flattened(record, place)
        id = next((as_cell(fields[name]).strip() for name in _IDS if name in fields), "")
        if not id or "text" not in fields:
            raise UserError(f"{place} needs an _id and a text, and has {listed(list(fields), 12) or 'no fields'}")
        parts = (as_cell(fields.get(name)).strip() for name in ("title", "text"))
        text = " ".join(filter(None, parts))
        require_short([text], place)
        yield Document(id, text, place)


def _surveyed(file: Path, format: Format) -> Survey:
    """Refuses an id that stands twice. Only a hash of each is held."""
    hashes, digest = array("q"), hashlib.sha256()
    for document in _documents(file, format):
        hashes.append(hash(document.id))
        digest.update(json.dumps([document.id, document.text]).encode())
    ordered = np.sort(hashes)
    if repeated := set(ordered[1:][ordered[1:] == ordered[:-1]].tolist()):
        seen = set()
        for document in _documents(file, format):
            if document.id in seen:
                raise UserError(f"{document.place} has the id {document.id!r} of an earlier line; give each its own")
            if hash(document.id) in repeated:
                seen.add(document.id)
    return Survey(len(hashes), digest.hexdigest())


def _picked(documents: Iterator[Document], ids: Container[str]) -> dict[str, Document]:
    return {document.id: document for document in documents if document.id in ids}


def _judgements(file: Path, format: Format) -> list[Judgement]:
    """From a table with or without a header, or from TREC's four columns."""
    table = Table(file, format, spaced=True)
    rows = table.filled_rows()
    place = find_header(
        rows, (), None, lambda row: bool(_named_columns(row)), lambda row, _: not any(map(as_number, row.cells))
    )
    sheet = Sheet.parted(table, rows, place)
    columns = sheet.header and _named_columns(sheet.header)
    if not columns and sheet.width not in (3, TREC_WIDTH):
        raise UserError(f"{file} needs the three columns query-id, corpus-id and score")
    query, document, grade = columns or ([0, 2, 3] if sheet.width == TREC_WIDTH else [0, 1, 2])

    found: dict[tuple[str, str], Judgement] = {}
    for row in sheet.body:
        require_cells(file, row, max(query, document, grade) + 1)
        number = _grade(row, grade)
        if any(row.cells[sheet.width :]) or number is None or not (row.cells[query] and row.cells[document]):
            raise UserError(f"{file}, line {row.line}, is not a query's id, a document's id and a number")
        judgement = Judgement(row.cells[query], row.cells[document], number, row.line)
        first = found.setdefault((judgement.query, judgement.document), judgement)
        if first.grade != judgement.grade:
            raise UserError(f"{file} gives one pair two scores, in lines {first.line} and {row.line}; keep one")
    return list(found.values())


def _named_columns(row: Row) -> list[int] | None:
    found = [[number for number, name in enumerate(row.names) if role.fullmatch(name)] for role in _ROLES]
    return [numbers[0] for numbers in found] if all(found) else None


def _grade(row: Row, column: int) -> float | None:
    number = as_number(row.cells[column])
    grade = float(number.replace(",", ".")) if number else math.nan
    return grade if math.isfinite(grade) else None
