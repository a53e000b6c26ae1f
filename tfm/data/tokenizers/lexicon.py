"""Tokenizers of whole words: for word vectors, and with each word's spelling for ELMo."""

import json
import logging
import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import regex

from tfm.data.hashing import short_digest
from tfm.data.readers.text import read_json
from tfm.data.sentences import HAN, LONGEST_MEAN_WORD
from tfm.data.tokenizers.protocol import Segment
from tfm.errors import UserError
from tfm.runtime.console import say
from tfm.runtime.extras import require
from tfm.runtime.paths import Path, PathLike, as_path

FILE = "words.json"
SPELLING_BYTES = 24
# Letters and digits with their marks, or one other character that is not a space or a control.
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*|[^\s\p{Cc}\p{Cf}]\p{M}*")
_PHRASE = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*(?:_[\p{L}\p{N}][\p{L}\p{N}\p{M}]*)+")
_PHRASE_OR_WORD = regex.compile(f"{_PHRASE.pattern}|{_WORD.pattern}")
_HAN_RUN = regex.compile(f"{HAN.pattern}+")


def split_words(text: str, segment: bool, joined: bool = True) -> list[str]:
    """Chinese words are what stands between spaces and punctuation, or with `segment` what jieba finds there.

    With `joined`, a phrase such as `ice_cream` is one word.
    """
    words = (_PHRASE_OR_WORD if joined and "_" in text else _WORD).findall(text)
    if not segment:
        return words
    return [part for word in words for part in (_cut(word) if HAN.search(word) and "_" not in word else [word])]


def _cut(run: str) -> Iterable[str]:
    require("jieba", "chinese", "finding the words of Chinese text that has no spaces between them")
    import jieba

    jieba.setLogLevel(logging.WARNING)
    return jieba.cut(run)


def are_chinese(words: Sequence[str]) -> bool:
    return sum(len(word) > 1 and bool(HAN.search(word)) for word in words) > 0.05 * len(words)


def are_joined(words: Sequence[str]) -> bool:
    return any(_PHRASE.fullmatch(word) for word in words if "_" in word)


def needs_segmenter(sample: str) -> bool:
    runs = _HAN_RUN.findall(sample)
    han = sum(map(len, runs))
    return han > 0.05 * len(sample) and han > LONGEST_MEAN_WORD * len(runs)


class WordEncoding(NamedTuple):
    """The words of a text, and their tokens."""

    text: str
    words: list[str]
    ids: list[Any]

    @property
    def offsets(self) -> list[tuple[int, int]]:
        spans, end = [], 0
        for word in self.words:
            start = self.text.index(word, end)
            spans.append((start, end := start + len(word)))
        return spans


class Lexicon:
    """Id 0 is any word that is not among `words`. It also stands before a text, for the whole of it."""

    SPECIAL: tuple[str, ...] = ("<unk>",)
    files: ClassVar[tuple[str, ...]] = (FILE,)
    unknown_id: Any = 0
    reads_ahead = True

    def __init__(self, words: Sequence[str], lowercase: bool, segment: bool, joined: bool = False) -> None:
        self.words, self.lowercase, self.segment, self.joined = list(words), lowercase, segment, joined
        self._pieces = [*self.SPECIAL, *words]
        self._ids = {word: id for id, word in enumerate(words, len(self.SPECIAL))}

    @classmethod
    def train(cls, texts: Iterable[str], lowercase: bool, segment: bool, least: int, size: int) -> Self:
        """The commonest words of those that occur `least` times or more."""
        counts: Counter[str] = Counter()
        for text in texts:
            words = split_words(text, segment)
            counts.update(map(str.lower, words) if lowercase else words)
        common = [word for word, count in counts.most_common() if count >= least]
        if (kept := min(len(common), size - len(cls.SPECIAL))) < 2:
            raise UserError(
                f"fewer than two words occur {least} times or more and fit in --vocab-size {size}; "
                "give more text, or lower --min-count"
            )
        fewest = counts[common[kept - 1]]
        say(f"the vocabulary has {kept:,} of {len(counts):,} words: those seen {fewest} times or more")
        return cls(common[:kept], lowercase, segment, joined=True)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        file = as_path(path) / FILE if as_path(path).is_dir() else as_path(path)
        if set(saved := read_json(file)) - {"joined"} != {"words", "lowercase", "segment"}:
            raise UserError(f"{file} is not the {FILE} of a run")
        return cls(**saved)

    def save(self, folder: Path) -> None:
        (folder / FILE).write_bytes(self._json())

    def __len__(self) -> int:
        return len(self._pieces)

    @property
    def digest(self) -> str:
        return short_digest(self._json() + repr(self.SPECIAL).encode())

    def find(self, word: str) -> int:
        """The word's id, or 0."""
        return self._ids.get(word.lower() if self.lowercase else word, 0)

    def encode(self, text: str) -> list[Any]:
        """The known words alone."""
        return [id for id in self._found(text).ids if id]

    def encode_all(self, texts: Sequence[str]) -> list[list[Any]]:
        return [self.encode(text) for text in texts]

    def encode_corpus(self, texts: Sequence[str]) -> list[WordEncoding]:
        return [self._found(text) for text in texts]

    def encode_words(self, words: Sequence[str]) -> list[WordEncoding]:
        return [self._found(word) for word in words]

    def add_special_tokens(self, *texts: Sequence[Any]) -> Segment:
        return Segment.around(texts, 0, 0, 0)

    def pieces(self, ids: Iterable[Any]) -> list[str]:
        return [self._pieces[id] for id in ids]

    def _found(self, text: str) -> WordEncoding:
        """A vocabulary from elsewhere may have words that we would split, such as `U.S.`; those stay whole."""
        known, rules = self.find, (self.segment, self.joined)
        words = [word for chunk in text.split() for word in ([chunk] if known(chunk) else split_words(chunk, *rules))]
        return WordEncoding(text, words, self._tokens(words))

    def _tokens(self, words: list[str]) -> list[Any]:
        return list(map(self.find, words))

    def _json(self) -> bytes:
        saved = {"lowercase": self.lowercase, "segment": self.segment, "words": self.words}
        if self.joined:  # a vocabulary from before that rule keeps its digest
            saved["joined"] = True
        return json.dumps(saved, ensure_ascii=False).encode()


@lru_cache(2**17)
def spelling(word: str) -> tuple[int, ...]:
    """A word's UTF-8 between two bytes that UTF-8 never has, four bytes to a number. A long word loses its middle."""
    spelled = b"\xfe" + word.encode() + b"\xff"
    if len(spelled) > SPELLING_BYTES:
        spelled = spelled[: SPELLING_BYTES * 2 // 3] + spelled[-SPELLING_BYTES // 3 :]
    return struct.unpack(f"<{SPELLING_BYTES // 4}i", spelled.ljust(SPELLING_BYTES, b"\0"))


class CharacterEncoder(Lexicon):
    """A token is a word's id, which a model predicts, and its `spelling`, which the model reads."""

    SPECIAL = ("<unk>", "<s>", "</s>")
    # No word is spelled with a control character.
    unknown_id, start, end = ((id, *spelling(chr(id + 1))) for id in range(3))

    def encode(self, text: str) -> list[Any]:
        return self._found(text).ids

    def add_special_tokens(self, *texts: Sequence[Any]) -> Segment:
        return Segment.around(texts, self.start, self.end, self.end)

    def pieces(self, ids: Iterable[Any]) -> list[str]:
        def spelled(numbers: Sequence[int]) -> str:
            return struct.pack(f"<{len(numbers)}i", *numbers).strip(b"\0\xfe\xff").decode(errors="replace")

        return [self._pieces[id] if id else spelled(numbers) for id, *numbers in ids]

    def _tokens(self, words: list[str]) -> list[Any]:
        words = [word.lower() for word in words] if self.lowercase else words
        return [(self._ids.get(word, 0), *spelling(word)) for word in words]
