"""Documents as passages of whole sentences: surveyed, and parted into text to train on and text to validate on."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from tfm.data.datasets.store import remembered
from tfm.data.readers.documents import Paragraphs
from tfm.data.sentences import cut_sentences
from tfm.errors import UserError
from tfm.runtime.paths import Path

# A long document is handled in passages of about this many characters, so that part of it can be held out.
PASSAGE = 4000
HELD_OUT_SHARE, HELD_OUT_CHARACTERS = 20, 200_000


class Passage(NamedTuple):
    document: int
    sentences: list[str]
    gaps: list[str]  # what stands before each sentence: a line break, spaces, or nothing

    @property
    def spaced(self) -> list[str]:
        return [gap + sentence for gap, sentence in zip(self.gaps, self.sentences, strict=True)]


@dataclasses.dataclass(frozen=True)
class Text:
    """Surveyed documents. With a `stride`, every Nth passage alone if `held_out`, and all the others if not."""

    paragraphs: Paragraphs
    digest: str  # of the sentences alone
    exact_digest: str  # of the gaps between them too
    documents: int
    characters: int
    passages: int
    stride: int = 0
    held_out: bool = False

    def __iter__(self) -> Iterator[Passage]:
        for number, passage in enumerate(_passages(self.paragraphs), 1):
            if not self.stride or (number % self.stride == 0) == self.held_out:
                yield passage

    @property
    def key(self) -> list[object]:
        return [self.exact_digest, self.stride, self.held_out]

    def split(self) -> tuple["Text", "Text"]:
        """The part to train on, and the part to validate on."""
        if self.passages < 2:
            raise UserError(
                f"there is too little text in {self.paragraphs} to hold any out; give more, or --valid-text"
            )
        stride = min(max(HELD_OUT_SHARE, self.characters // HELD_OUT_CHARACTERS), self.passages)
        return dataclasses.replace(self, stride=stride), dataclasses.replace(self, stride=stride, held_out=True)


def survey(paragraphs: Paragraphs, cache: Path | None = None) -> Text:
    """Reads all of the text, so that any fault in it shows now."""
    return Text(paragraphs, *remembered(cache, paragraphs, ["passages"], lambda: _count(paragraphs)))


def _count(paragraphs: Paragraphs) -> tuple[str, str, int, int, int]:
    digest, exact, documents, characters, passages = hashlib.sha256(), hashlib.sha256(), 0, 0, 0
    for document, sentences, gaps in _passages(paragraphs):
        digest.update("\0".join([str(document), *sentences, ""]).encode())
        exact.update("\0".join([*gaps, ""]).encode())
        documents, characters, passages = document + 1, characters + sum(map(len, sentences)), passages + 1
    if not passages:
        raise UserError(f"there is no text in {paragraphs}: the data is empty")
    exact.update(digest.digest())
    return digest.hexdigest()[:20], exact.hexdigest()[:20], documents, characters, passages


def _passages(paragraphs: Paragraphs) -> Iterator[Passage]:
    passage, size = Passage(-1, [], []), 0
    for document, paragraph in paragraphs:
        gap = "\n" if document == passage.document else ""
        for part in cut_sentences(paragraph):
            if sentence := part.strip():
                if document != passage.document or size >= PASSAGE:
                    if passage.sentences:
                        yield passage
                    passage, size = Passage(document, [], []), 0
                passage.sentences.append(sentence)
                passage.gaps.append(gap)
                size, gap = size + len(sentence), part[len(part.rstrip()) :]
    if passage.sentences:
        yield passage
