"""Documents as passages of whole sentences: surveyed, and parted into text to train on and text to validate on."""

import dataclasses
import hashlib
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

from tfm.data.chunks import Spool, chunked_by_size
from tfm.data.datasets.store import kept, local_cache, remembered
from tfm.data.readers.documents import Documents, Paragraphs
from tfm.data.sentences import cut_sentences
from tfm.errors import UserError
from tfm.runtime.console import counted, say, warn
from tfm.runtime.paths import Path
from tfm.runtime.workers import on_all_cores

# A long document is handled in passages of about this many characters, so that part of it can be held out.
PASSAGE = 4000
HELD_OUT_SHARE, HELD_OUT_CHARACTERS = 20, 200_000
# Shares of a corpus that may be left out because they repeat the held-out text: as a rule, and at the very most.
USUAL_REPEATS, MOST_REPEATS = 0.1, 0.5
CHUNK_CHARACTERS = 2**19  # that a core works on at once
# A shorter sentence, such as "Thank you.", recurs in any text. It is a repeat only among the same neighbours.
TELLING_BYTES, TELLING_RUN = 32, 3


class Passage(NamedTuple):
    document: int
    sentences: list[str]
    gaps: list[str]  # what stands before each sentence: a line break, spaces, or nothing

    @property
    def spaced(self) -> list[str]:
        return [gap + sentence for gap, sentence in zip(self.gaps, self.sentences, strict=True)]

    def without(self, places: set[int]) -> "Passage":
        left = [place for place in range(len(self.sentences)) if place not in places]
        return Passage(self.document, [self.sentences[n] for n in left], [self.gaps[n] for n in left])


def in_chunks(passages: Iterable[Passage]) -> Iterator[list[Passage]]:
    return chunked_by_size(passages, lambda passage: sum(map(len, passage.sentences)), CHUNK_CHARACTERS)


class Passages:
    """The paragraphs are read and cut once. Later passes read a temporary file, in the cache if there is one."""

    def __init__(self, paragraphs: Paragraphs, cache: Path | None) -> None:
        self.paragraphs, self._cache = paragraphs, cache
        self._spool: Spool[tuple] | None = None

    def __iter__(self) -> Iterator[Passage]:
        return map(Passage._make, self._spool) if self._spool else self._read()

    def _read(self) -> Iterator[Passage]:
        folder = self._cache and local_cache(self._cache)
        if folder:
            os.makedirs(folder, exist_ok=True)
        spool: Spool[tuple] = Spool(folder)
        for chunk in in_chunks(_passages(self.paragraphs)):
            spool.extend(list(map(tuple, chunk)))
            yield from chunk
        self._spool = spool


class Excerpts:
    """What tells some passages again: each long sentence, each run of a few, and each whole passage.

    Letter case and spaces make no difference.
    """

    def __init__(self, passages: Iterable[Sequence[str]]) -> None:
        self._sentences: set[str] = set()
        self._excerpts: set[tuple[str, ...]] = set()
        for sentences in map(_plain, passages):
            self._sentences.update(sentences)
            self._excerpts.update(sentences[span.start : span.stop] for span in _spans(sentences))

    def found_in(self, passage: Sequence[str]) -> dict[range, tuple[str, ...]]:
        """Those that this passage has, by the places of their sentences."""
        sentences = _plain(passage)
        if self._sentences.isdisjoint(sentences):
            return {}
        excerpts = {span: sentences[span.start : span.stop] for span in _spans(sentences)}
        return {span: excerpt for span, excerpt in excerpts.items() if excerpt in self._excerpts}

    def repeats_in(self, passage: Sequence[str]) -> set[int]:
        """The places of this passage's sentences that are in any."""
        return {place for span in self.found_in(passage) for place in span}

    def keep_those_in(self, passages: Iterable[Sequence[str]]) -> None:
        self._excerpts = {excerpt for passage in passages for excerpt in self.found_in(passage).values()}


def _plain(sentences: Sequence[str]) -> tuple[str, ...]:
    return tuple("\n".join(sentences).casefold().replace(" ", "").split("\n"))


def _spans(sentences: Sequence[str]) -> Iterator[range]:
    yield range(len(sentences))
    for place, sentence in enumerate(sentences):
        if len(sentence.encode()) >= TELLING_BYTES:
            yield range(place, place + 1)
        if place + TELLING_RUN <= len(sentences):
            yield range(place, place + TELLING_RUN)


@dataclasses.dataclass(frozen=True)
class Text:
    """Surveyed documents. With a `stride`, every Nth passage alone if `held_out`, and all the others if not.

    With `drops_repeats`, those others lose the sentences that repeat the held-out ones.
    """

    source: Passages
    digest: str  # of the sentences alone
    exact_digest: str  # of the gaps between them too
    documents: int
    characters: int
    passages: int
    starts: list[int]  # the first document of each corpus
    stride: int = 0
    held_out: bool = False
    drops_repeats: bool = False

    def __iter__(self) -> Iterator[Passage]:
        held = self._held_out() if self.drops_repeats else None
        for number, passage in enumerate(self.source, 1):
            if self.stride and (number % self.stride == 0) != self.held_out:
                continue
            if held and (repeats := held.repeats_in(passage.sentences)):
                passage = passage.without(repeats)
            if passage.sentences:
                yield passage

    @property
    def paragraphs(self) -> Paragraphs:
        return self.source.paragraphs

    @property
    def key(self) -> list[object]:
        return [self.exact_digest, self.stride, self.held_out, self.drops_repeats]

    def split(self, cache: Path | None = None, drop_repeats: bool = True) -> tuple["Text", "Text"]:
        """The part to train on, and the part to validate on."""
        if self.passages < 2:
            raise UserError(
                f"there is too little text in {self.paragraphs} to hold any out; give more, or --valid-text"
            )
        stride = min(max(HELD_OUT_SHARE, self.characters // HELD_OUT_CHARACTERS), self.passages)
        training = dataclasses.replace(self, stride=stride)
        if drop_repeats:
            training = training.without_repeats(cache)
        return training, dataclasses.replace(self, stride=training.stride, held_out=True)

    def warn_of_overlap(self, valid: "Text", cache: Path | None = None) -> None:
        """If this text, which is to be trained on, has any of the `valid` one."""
        shared, total, first = kept(cache, ["overlap", self.key, valid.key], lambda: self._overlap(valid))
        if shared:
            warn(
                f"{shared:,} of the {counted(total, 'validation sentence')} are also trained on, so scores will be too "
                f"good; the first is in document {first[0] + 1:,} of {valid.paragraphs}: {first[1]!r}"
            )

    def _overlap(self, valid: "Text") -> tuple[int, int, tuple[int, str] | None]:
        excerpts = Excerpts(passage.sentences for passage in valid)
        excerpts.keep_those_in(passage.sentences for passage in self)
        shared, total, first = 0, 0, None
        for document, sentences, _ in valid:
            if repeats := excerpts.repeats_in(sentences):
                first = first or (document, sentences[min(repeats)][:60])
            shared += len(repeats)
            total += len(sentences)
        return shared, total, first

    def _held_out(self) -> Excerpts:
        return Excerpts(passage.sentences for passage in islice(self.source, self.stride - 1, None, self.stride))

    def without_repeats(self, cache: Path | None) -> "Text":
        """Of a corpus with many copies of each text, less is held out. Of one that is little else, the copies stay."""
        text = self
        while True:
            sentences, characters = kept(cache, ["repeats", text.key], text._count_repeats)
            if characters <= USUAL_REPEATS * self.characters or text.stride == self.passages:
                break
            text = dataclasses.replace(text, stride=min(2 * text.stride, self.passages))
        if characters > MOST_REPEATS * self.characters:
            self.warn_of_overlap(dataclasses.replace(self, held_out=True), cache)
            return self
        if sentences:
            say(f"left {counted(sentences, 'sentence')} out of training, as repeats of the held-out text")
        return dataclasses.replace(text, drops_repeats=bool(sentences))

    def _count_repeats(self) -> tuple[int, int]:
        """Their sentences and their characters."""
        held, sentences, characters = self._held_out(), 0, 0
        for passage in self:
            repeats = held.repeats_in(passage.sentences)
            sentences += len(repeats)
            characters += sum(len(passage.sentences[place]) for place in repeats)
        return sentences, characters


def survey(paragraphs: Paragraphs, cache: Path | None = None) -> Text:
    """Reads all of the text, so that any fault in it shows now."""
    source = Passages(paragraphs, cache)
    return Text(source, *remembered(cache, paragraphs, ["passages"], lambda: _count(source)))


def _count(source: Passages) -> tuple[str, str, int, int, int, list[int]]:
    digest, exact, documents, characters, passages = hashlib.sha256(), hashlib.sha256(), 0, 0, 0
    for document, sentences, gaps in source:
        digest.update("\0".join([str(document), *sentences, ""]).encode())
        exact.update("\0".join([*gaps, ""]).encode())
        documents, characters, passages = document + 1, characters + sum(map(len, sentences)), passages + 1
    if not passages:
        raise UserError(f"there is no text in {source.paragraphs}: the data is empty")
    exact.update(digest.digest())
    starts = source.paragraphs.starts if isinstance(source.paragraphs, Documents) else [0]
    return digest.hexdigest()[:20], exact.hexdigest()[:20], documents, characters, passages, starts


def _passages(paragraphs: Paragraphs) -> Iterator[Passage]:
    """A passage ends with its document, or with the sentence that brings it to its size."""
    chunks = chunked_by_size(paragraphs, lambda numbered: len(numbered[1]), CHUNK_CHARACTERS)
    last = Passage(-1, [], [])  # which the next chunk may go on with
    for pieces in on_all_cores(_cut_documents, chunks):
        for document, sentences, gaps in pieces:
            if document == last.document:
                sentences, gaps = last.sentences + sentences, [*last.gaps, "\n", *gaps[1:]]
            elif last.sentences:
                yield last
            before, first = [0, *accumulate(map(len, sentences))], 0
            while (end := bisect_left(before, before[first] + PASSAGE)) < len(sentences):
                yield Passage(document, sentences[first:end], gaps[first:end])
                first = end
            last = Passage(document, sentences[first:], gaps[first:])
    if last.sentences:
        yield last


def _cut_documents(paragraphs: list[tuple[int, str]]) -> list[tuple[int, list[str], list[str]]]:
    """The number, the sentences and the gaps of each document, as far as these paragraphs have them."""
    documents: list[tuple[int, list[str], list[str]]] = []
    for document, paragraph in paragraphs:
        gap = "\n"
        for part in cut_sentences(paragraph):
            if sentence := part.strip():
                if not documents or documents[-1][0] != document:
                    documents.append((document, [], []))
                    _, sentences, gaps = documents[-1]
                    gap = ""
                sentences.append(sentence)
                gaps.append(gap)
                gap = part[len(part.rstrip()) :]
    return documents
