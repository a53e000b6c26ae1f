"""The flags of `tfm distill` that name its teacher and its text."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tfm.data.readers.documents import Split, Texts, as_texts, expand
from tfm.data.readers.examples import Columns
from tfm.data.readers.files import is_path, open_bytes
from tfm.data.readers.inputs import opened_input
from tfm.data.readers.records import are_tables, as_items
from tfm.data.readers.sources import TextSources
from tfm.data.readers.unlabelled import Input, InputTable, Needs
from tfm.errors import UserError
from tfm.inference.lines import Lines, as_lines
from tfm.runs.origin import start_of


class DistillingSources(NamedTuple):
    teacher: Any  # what `tfm.load` takes, or gives
    text: Any
    valid_text: Any
    documents: Split | None
    columns: Columns

    def flags(self) -> dict[str, Any]:
        teacher = start_of(getattr(self.teacher, "folder", self.teacher), None).model
        named = {"teacher": teacher, "text": self.text, "valid_text": self.valid_text, "documents": self.documents}
        return named | self.columns.flags()

    def as_documents(self) -> TextSources:
        """As a pretrained BERT reads them."""
        if self.columns.header is not None:
            raise UserError("--header does not apply to the documents that a pretrained BERT reads")
        return TextSources(self.text, self.valid_text, self.documents, None, self.columns.text, self.columns.format)

    def as_inputs(self, needs: Needs) -> tuple[Lines[Any], Lines[Any] | None]:
        """As any other model reads them: to train on, and to validate on."""
        if self.documents:
            raise UserError("--documents is for a pretrained BERT; for this teacher, each line or row is an example")
        valid = None if self.valid_text is None else _distinct(self.valid_text, self.columns, needs, "--valid-text")
        return _distinct(self.text, self.columns, needs, "--text"), valid


def as_inputs(texts: Any) -> Any:
    """From the keyword `texts`: strings, which must not be taken for paths; or pairs, lists of words, or a table."""
    items = texts if isinstance(texts, str) else as_items(texts)
    return as_texts(items) if all(isinstance(item, str) for item in items) else items


def _distinct(data: Any, columns: Columns, needs: Needs, flag: str) -> Lines[Any]:
    """Each input once, and none that is blank."""
    places: dict[Any, str] = {}
    for place, given, _ in _inputs(data, columns, needs):
        if isinstance(given, UserError):
            raise given
        texts = tuple(given) if isinstance(given, list | tuple) else (given,)
        if not all(isinstance(text, str) for text in texts):
            raise UserError(f"{place} is not a text or a list of texts: {given!r:.60}")
        if any(map(str.strip, texts)):
            places.setdefault(given if isinstance(given, str) else texts, place)
    if not places:
        raise UserError(f"there is no text in {flag}: the data is empty")
    return as_lines(Lines(places, list(places.values())))


def _inputs(data: Any, columns: Columns, needs: Needs) -> Iterator[Input]:
    if isinstance(data, Texts):
        yield from _numbered(data)
        return
    items = as_items(data)
    if not are_tables(items):
        yield from _numbered(items)
        return
    for table in (item for item in items if not is_path(item)):
        yield from InputTable(table, columns, needs)
    for path in expand([item for item in items if is_path(item)]):
        with contextlib.ExitStack() as held:
            yield from opened_input(held.enter_context(open_bytes(path)), str(path), columns, needs, held)


def _numbered(inputs: Iterable[Any]) -> Iterator[Input]:
    return (Input(f"text {number}", given, {}) for number, given in enumerate(inputs))
