"""The token store of raw text, which every kind of pretraining reads."""

import json
from collections.abc import Sequence
from itertools import chain, filterfalse, islice, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from tfm.data.chunks import chunked
from tfm.data.datasets.passages import Passage, Text, in_chunks
from tfm.data.datasets.store import Sequences, SequenceWriter, cached
from tfm.data.tokenizers.pipeline import EncoderPipeline
from tfm.data.tokenizers.protocol import BackboneTokenizer
from tfm.data.tokenizers.wordpiece import WordPiece
from tfm.errors import UserError
from tfm.runtime.console import counted, say, warn
from tfm.runtime.paths import Path
from tfm.runtime.workers import on_all_cores

Unit = Literal["sentences", "lines", "documents"]
MARKERS = 2  # in a stream, one stands before each unit and one after it
WORDS_AT_ONCE = 50  # in one text, since each text costs as much as a word
MOST_BYTES = 48 * 2**20
BYTES_PER_WORD = 150  # that Python takes for an entry, beside its characters and tokens


class Corpus:
    """Tokenised once, and memory-mapped.

    A line of `passages` is a passage's first sentence, the one past its last, and its document. `joined` says of each
    token whether it goes on with the word before it, if the tokenizer tells.
    """

    def __init__(self, text: Text, tokenizer: BackboneTokenizer, cache: Path) -> None:
        self.cache, self.key = cache, [*text.key, tokenizer.digest]
        self.first_documents = text.starts  # of each corpus that it was made of
        self._folder = folder = cached(cache, "corpus", self.key, lambda to: _build(to, text, tokenizer))
        self.statistics = json.loads((folder / "facts.json").read_text())
        self.sentences = Sequences(folder / "sentences")
        self.sentences.values = self.tokens = self.sentences.values.reshape(-1, *np.shape(tokenizer.unknown_id))
        self.passages = Sequences(folder / "passages").values.reshape(-1, 3)
        self.counts = np.load(folder / "counts.npy")

    @property
    def joined(self) -> np.ndarray:
        return np.asarray(np.memmap(self._folder / "joined", bool, "r"))

    def starts(self, unit: Unit) -> np.ndarray:
        """Where each unit starts in a stream of them all, with their markers; and last, where that stream ends."""
        return np.asarray(np.memmap(self._folder / f"{unit}.starts", "<i8", "r"))

    def report(self, name: str, tolerated: float = 0.05) -> None:
        unknown = self.statistics["unknown"] / len(self.tokens)
        found = ", ".join(counted(self.statistics[noun + "s"], noun) for noun in ("document", "sentence"))
        say(f"{name}: {found}, {counted(len(self.tokens), 'token')}, {unknown:.2%} unknown")
        if unknown > tolerated:
            warn(
                f"{name}: the vocabulary does not suit this text, or its words lack spaces between them"
                f"{self.statistics['example']}"
            )


class _Chunk(NamedTuple):
    tokens: np.ndarray
    sizes: np.ndarray  # of each sentence
    joined: np.ndarray | None
    breaks: np.ndarray  # whether each sentence starts a line
    bounds: np.ndarray  # each passage's first sentence, and then the count of sentences
    documents: np.ndarray  # of each passage


class _Tokenise:
    def __init__(self, tokenizer: BackboneTokenizer) -> None:
        self._tokenizer = tokenizer
        self._word_cache = WordCache(tokenizer) if isinstance(tokenizer, WordPiece) else None

    def __call__(self, passages: list[Passage]) -> _Chunk:
        tokens, sizes, joined = (self._word_cache or self._encode)([s for passage in passages for s in passage.spaced])
        breaks = np.array([gap == "\n" for passage in passages for gap in passage.gaps])
        bounds = np.cumsum([0, *(len(passage.sentences) for passage in passages)])
        return _Chunk(tokens, sizes, joined, breaks, bounds, np.array([passage.document for passage in passages]))

    def _encode(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        encodings: Any = self._tokenizer.encode_corpus(texts)
        sentences = [encoding.ids for encoding in encodings]
        tokens = np.array([token for sentence in sentences for token in sentence], np.int32)
        joined = None
        if isinstance(self._tokenizer, EncoderPipeline):
            joined = np.array([a == b for found in encodings for a, b in pairwise([None, *found.word_ids])], bool)
        shape = np.shape(self._tokenizer.unknown_id)
        return tokens.reshape(-1, *shape), np.array([len(sentence) for sentence in sentences]), joined


def _build(folder: Path, text: Text, tokenizer: BackboneTokenizer) -> None:
    shape, counts = np.shape(tokenizer.unknown_id), np.zeros(len(tokenizer), np.int64)
    units, last_document, total = {"sentences": 0, "lines": 0, "documents": 0}, -1, 0

    def append(name: str, array: np.ndarray) -> None:
        with open(folder / name, "ab") as file:
            file.write(array.tobytes())

    with SequenceWriter(folder / "sentences") as store, SequenceWriter(folder / "passages") as passages:
        for tokens, sizes, joined, breaks, bounds, documents in on_all_cores(_Tokenise(tokenizer), in_chunks(text)):
            store.add(tokens, sizes)
            counts += np.bincount(tokens[:, 0] if shape else tokens, minlength=len(counts))
            if joined is not None:
                append("joined", joined)

            lines = np.c_[bounds[:-1], bounds[1:], documents] + [units["sentences"], units["sentences"], 0]
            passages.add(lines, np.full(len(lines), 3))
            opens = np.zeros(len(sizes), bool)
            opens[bounds[:-1]] = documents != np.r_[last_document, documents[:-1]]
            for unit, begins in zip(units, (sizes >= 0, opens | breaks, opens), strict=True):
                offsets = (total + np.cumsum(sizes) - sizes)[begins]
                append(f"{unit}.starts", (offsets + MARKERS * (units[unit] + np.arange(len(offsets)))).astype("<i8"))
                units[unit] += len(offsets)
            last_document, total = documents[-1], total + len(tokens)
    if not total:
        raise UserError(f"there are no tokens in {text.paragraphs}")
    for unit, count in units.items():
        append(f"{unit}.starts", np.array([total + MARKERS * count], "<i8"))
    np.save(folder / "counts.npy", counts)
    unknown = np.ravel(tokenizer.unknown_id)[0]
    facts = {"unknown": int(counts[unknown]) if unknown >= 0 else 0, "example": _first_unknown(text, tokenizer)}
    (folder / "facts.json").write_text(json.dumps(units | facts))


def _first_unknown(text: Text, tokenizer: BackboneTokenizer) -> str:
    """The end of a warning: a sentence near the start that has the unknown token."""
    unknown = np.ravel(tokenizer.unknown_id)[0]
    for document, sentences, _ in islice(text, 10):
        for sentence, encoding in zip(sentences, tokenizer.encode_corpus(sentences), strict=True):
            if any(np.ravel(id)[0] == unknown for id in encoding.ids):
                return f", as in document {document + 1:,}: {sentence[:60]!r}"
    return ""


class WordCache:
    def __init__(self, tokenizer: WordPiece) -> None:
        self._tokenizer = tokenizer
        self._words: dict[str, bytes] = {}  # 32 bits a token: twice its id, plus 1 if it is joined to the one before
        self._bytes = 0

    def __call__(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All of the ids, how many each text has, and whether each goes on with the word before it."""
        if self._bytes > MOST_BYTES:
            self._words.clear()
            self._bytes = 0
        split = [text.split(" ") for text in texts]
        if new := set(filterfalse(self._words.__contains__, chain.from_iterable(split))):
            self._learn(list(new))
        look_up = self._words.__getitem__
        encoded = [b"".join(map(look_up, words)) for words in split]
        tokens = np.frombuffer(b"".join(encoded), np.int32)
        return tokens >> 1, np.fromiter(map(len, encoded), np.int64) // 4, (tokens & 1).astype(bool)

    def _learn(self, words: list[str]) -> None:
        encodings = self._tokenizer.encode_corpus([" ".join(some) for some in chunked(words, WORDS_AT_ONCE)])
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
        spans = np.fromiter(chain.from_iterable(span for encoding in encodings for span in encoding.offsets), np.int64)
        # Characters are counted as if all of the words were one text.
        word_starts = np.cumsum([0, *(len(word) + 1 for word in words)])
        shifts = np.repeat(word_starts[:-1:WORDS_AT_ONCE], [len(encoding) for encoding in encodings])
        starts, ends = spans.reshape(-1, 2).T + shifts

        joined, han = self._tokenizer.inner[ids], self._tokenizer.han[ids]
        joined[1:] |= han[1:] & han[:-1] & (starts[1:] == ends[:-1])  # a Chinese word has no space in it
        tokens = (2 * ids + joined).astype(np.int32).tobytes()
        bounds = (4 * np.searchsorted(ends, word_starts, "right")).tolist()
        self._words.update(zip(words, (tokens[a:b] for a, b in pairwise(bounds)), strict=True))
        self._bytes += len(tokens) + 2 * int(word_starts[-1]) + BYTES_PER_WORD * len(words)
