"""From documents to packed rows of examples, each a run of whole sentences from one document."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import tokenizers

from tfm.console import counted, say, warn
from tfm.data.packing import write_plan
from tfm.data.sentences import HAN, split_sentences
from tfm.data.store import Sequences, SequenceWriter, cached, remembered
from tfm.data.text import chunked
from tfm.data.wordpiece import WordPiece
from tfm.errors import UserError
from tfm.paths import Path

# A long document is handled in passages of about this many characters, so that part of it can be held out.
PASSAGE = 4000
HELD_OUT_SHARE, HELD_OUT_CHARACTERS = 20, 200_000


class Passage(NamedTuple):
    document: int
    sentences: list[str]


@dataclasses.dataclass(frozen=True)
class Text:
    """Surveyed documents. With a `stride`, every Nth passage alone if `held_out`, and all the others if not."""

    paragraphs: Iterable[tuple[int, str]]
    digest: str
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
        return [self.digest, self.stride, self.held_out]

    def split(self) -> tuple["Text", "Text"]:
        """The part to train on, and the part to validate on."""
        if self.passages < 2:
            raise UserError(
                f"there is too little text in {self.paragraphs} to hold any out; give more, or --valid-text"
            )
        stride = min(max(HELD_OUT_SHARE, self.characters // HELD_OUT_CHARACTERS), self.passages)
        return dataclasses.replace(self, stride=stride), dataclasses.replace(self, stride=stride, held_out=True)


def survey(paragraphs: Iterable[tuple[int, str]], cache: Path | None = None) -> Text:
    """Reads all of the text, so that any fault in it shows now."""
    return Text(paragraphs, *remembered(cache, paragraphs, ["text"], lambda: _count(paragraphs)))


def _count(paragraphs: Iterable[tuple[int, str]]) -> tuple[str, int, int, int]:
    digest, documents, characters, passages = hashlib.sha256(), 0, 0, 0
    for document, sentences in _passages(paragraphs):
        digest.update("\0".join([str(document), *sentences, ""]).encode())
        documents, characters, passages = document + 1, characters + sum(map(len, sentences)), passages + 1
    if not passages:
        raise UserError(f"there is no text in {paragraphs}: the data is empty")
    return digest.hexdigest()[:20], documents, characters, passages


def _passages(paragraphs: Iterable[tuple[int, str]]) -> Iterator[Passage]:
    passage, size = Passage(0, []), 0
    for document, paragraph in paragraphs:
        for sentence in split_sentences(paragraph):
            if passage.sentences and (document != passage.document or size >= PASSAGE):
                yield passage
                passage, size = Passage(document, []), 0
            passage.sentences.append(sentence)
            size += len(sentence)
    if passage.sentences:
        yield passage


class Examples:
    """Tokenised sentences, the examples that they make, and the rows that those are packed in.

    A line of `spans` is an example's first sentence, the one past its last, its passage's first, and its document.
    With `pairs`, an example of several sentences has room for a second [SEP]. `joined` says of each token whether it
    goes on with the word before it.
    """

    def __init__(self, text: Text, tokenizer: WordPiece, length: int, pairs: bool, cache: Path) -> None:
        self.length, self.pairs, self.per_row = length, pairs, most_per_row(length)
        key = [*text.key, tokenizer.digest, length, pairs]
        folder = cached(cache, "text", key, lambda folder: _build(folder, text, tokenizer, length, pairs))
        self.sentences, self.plan = Sequences(folder / "sentences"), Sequences(folder / "plan")
        self.spans = Sequences(folder / "spans").values.reshape(-1, 4)
        self.joined = np.asarray(np.memmap(folder / "joined", bool, "r"))
        self.counts = np.load(folder / "counts.npy")
        self.facts = json.loads((folder / "facts.json").read_text())
        self._unknown = self.counts[tokenizer.unknown_id] / self.counts.sum()

    def report(self, name: str) -> None:
        found = ", ".join(counted(self.facts[noun + "s"], noun) for noun in ("document", "sentence"))
        say(f"{name}: {found}, {counted(len(self.sentences.values), 'token')}, {self._unknown:.2%} unknown")
        if self._unknown > 0.05:
            warn(f"{name}: the vocabulary does not suit this text, or its words are over 100 characters long")


def most_per_row(length: int) -> int:
    return max(1, length // 8)


def _build(folder: Path, text: Text, tokenizer: WordPiece, length: int, pairs: bool) -> None:
    room, counts = length - 2 - pairs, np.zeros(len(tokenizer), np.int64)
    facts = dict.fromkeys(("documents", "sentences", "pairs", "han_tokens", "han_joined"), 0)
    kinds = _PieceKinds(tokenizer)
    written, last_document = 0, -1
    with (
        SequenceWriter(folder / "sentences") as store,
        SequenceWriter(folder / "spans") as spans,
        (folder / "joined").open("wb") as joined_file,
    ):
        for chunk in chunked(text, 256):
            encodings = tokenizer.encode_corpus([sentence for passage in chunk for sentence in passage.sentences])
            sentences = [encoding.ids for encoding in encodings]
            ids = np.array([id for sentence in sentences for id in sentence], np.int32)
            joined = kinds.joined(ids, encodings)
            joined_file.write(joined.tobytes())
            counts += np.bincount(ids, minlength=len(counts))
            facts["sentences"] += len(sentences)
            facts["han_tokens"] += int(kinds.han[ids].sum())
            facts["han_joined"] += int((kinds.han[ids] & joined).sum())
            upcoming = iter(sentences)
            for document, texts in chunk:
                parts = [part for _ in texts for part in _cut(next(upcoming), room)]
                bounds = _example_bounds([len(part) for part in parts], room)
                store.extend(parts)
                spans.extend([[written + first, written + end, written, document] for first, end in bounds])
                facts["pairs"] += sum(end - first > 1 for first, end in bounds)
                facts["documents"] += document != last_document
                written, last_document = written + len(parts), document
    if not written:
        raise UserError(f"there are no tokens in {text.paragraphs}")
    offsets, table = Sequences(folder / "sentences").offsets, Sequences(folder / "spans").values.reshape(-1, 4)

    def sizes(examples: np.ndarray) -> np.ndarray:
        """Each takes one of the row's places for a segment, and its tokens."""
        first, end = table[examples, :2].T
        return np.stack([np.ones_like(first), offsets[end] - offsets[first] + 2 + pairs * (end - first > 1)], axis=1)

    write_plan(folder / "plan", len(table), sizes, (most_per_row(length), length))
    np.save(folder / "counts.npy", counts)
    (folder / "facts.json").write_text(json.dumps(facts))


class _PieceKinds:
    def __init__(self, tokenizer: WordPiece) -> None:
        pieces = tokenizer.pieces(range(len(tokenizer)))
        self.inner = np.array([piece.startswith("##") for piece in pieces])
        self.han = np.array([bool(HAN.fullmatch(piece)) for piece in pieces])

    def joined(self, ids: np.ndarray, encodings: list[tokenizers.Encoding]) -> np.ndarray:
        """Each Han character is a piece, so there a word is the characters with no space between them."""
        joined, han = self.inner[ids], self.han[ids]
        if han.any():
            starts, ends = np.array([span for encoding in encodings for span in encoding.offsets]).T
            joined[1:] |= han[1:] & han[:-1] & (starts[1:] == ends[:-1])
        return joined


def _cut(sentence: list[int], room: int) -> list[list[int]]:
    """A sentence that no example has room for goes in as parts, two of which make an example."""
    size = room if len(sentence) <= room else max(1, room // 2)
    return [sentence[start : start + size] for start in range(0, len(sentence), size)]


def _example_bounds(lengths: list[int], room: int) -> list[tuple[int, int]]:
    bounds, first, used = [], 0, 0
    for number, length in enumerate(lengths):
        if used + length > room:
            bounds.append((first, number))
            first, used = number, 0
        used += length
    return [*bounds, (first, len(lengths))] if lengths else []
