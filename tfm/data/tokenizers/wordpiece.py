"""BERT's tokenizer, in the files that transformers reads."""

import json
import string
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sentencepiece
import tokenizers
from tokenizers.implementations import BertWordPieceTokenizer

from tfm.data.chunks import Spool, chunked_by_size
from tfm.data.hashing import short_digest
from tfm.data.readers.text import read_json, read_lines
from tfm.data.sentences import HAN
from tfm.data.tokenizers import vocabulary
from tfm.data.tokenizers.pipeline import EncoderPipeline, Pipeline
from tfm.data.tokenizers.protocol import Segment
from tfm.data.tokenizers.tokenizer_config import (
    GENERIC,
    NORMALIZER_OPTIONS,
    ROLES,
    read_tokenizer_config,
    write_tokenizer_config,
)
from tfm.errors import UserError
from tfm.runtime.paths import Path
from tfm.runtime.workers import on_all_cores

SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
FILES = ("tokenizer.json", "vocab.txt", "tokenizer_config.json")
MOST_ABSENT = 2**16  # ids that a vocabulary skips


class WordPiece(Pipeline):
    """Known by its pieces and its options, whichever file they came from."""

    reads_ahead = True

    def __init__(
        self, pieces: list[str], lowercase: bool, strip_accents: bool | None = None, split_chinese: bool = True
    ) -> None:
        self._pieces = pieces
        self._options = dict(zip(NORMALIZER_OPTIONS, (lowercase, strip_accents, split_chinese), strict=True))
        ids = {piece: id for id, piece in enumerate(pieces)}
        self.special_ids = [ids[piece] for piece in SPECIAL]
        self.pad_id, self.unknown_id, self.cls_id, self.sep_id, self.mask_id = self.special_ids
        options: dict[str, Any] = {NORMALIZER_OPTIONS[name]: value for name, value in self._options.items()}
        config = {"tokenizer_class": "BertTokenizer", **self._options, **dict(zip(ROLES, SPECIAL, strict=False))}
        super().__init__(BertWordPieceTokenizer(ids, **options).to_str(), config)

    @classmethod
    def train(cls, texts: Iterable[str], lowercase: bool, size: int, may_grow: bool = False) -> "WordPiece":
        """SentencePiece finds the pieces, because the trainer in `tokenizers` never gives the same ones twice."""
        inner = set(string.digits + (string.ascii_lowercase if lowercase else string.ascii_letters))
        first = set(string.punctuation)
        lines: Spool[str] = Spool()
        chunks = chunked_by_size(vocabulary.sample(texts), len, 2**19)
        for more_lines, more_first, more_inner in on_all_cores(_Words(lowercase), chunks):
            lines.extend(more_lines)
            first |= more_first
            inner |= more_inner
        first |= inner
        pieces = dict.fromkeys([*SPECIAL, *sorted(first), *sorted("##" + character for character in inner)])
        size = vocabulary.choose_size(size, len(pieces), may_grow)
        if any(lines):
            options = {"split_by_unicode_script": False, "split_by_number": False}
            model = sentencepiece.SentencePieceProcessor(model_proto=vocabulary.train_pieces(lines, size, **options))
            merged = (model.id_to_piece(id) for id in range(3, len(model)))  # past <unk>, <s> and </s>
            pieces |= dict.fromkeys(p[1:] if p[0] == "\u2581" else "##" + p for p in merged if p != "\u2581")
        vocabulary.note_size(len(pieces), size)
        return cls(list(pieces)[:size], lowercase)

    @classmethod
    def load(cls, file: Path) -> "WordPiece":
        """From `tokenizer.json` or `vocab.txt`. The `tokenizer_config.json` beside it is followed."""
        pieces, options = _read_json(file) if file.suffix == ".json" else (list(read_lines(file)), {})
        if missing := [piece for piece in SPECIAL if piece not in pieces]:
            raise UserError(f"{file} is not a BERT vocabulary: it has no {missing[0]}")
        config = read_tokenizer_config(file.parent)
        options = config | options if config.get("tokenizer_class") in GENERIC else options | config
        cased = any(piece[:1].isupper() and piece.isascii() for piece in pieces)
        lowercase = options.get("do_lower_case", not cased)
        return cls(pieces, lowercase, options.get("strip_accents"), options.get("tokenize_chinese_chars", True))

    def save(self, folder: Path, **config: Any) -> None:
        (folder / FILES[0]).write_bytes((self.text + "\n").encode())
        (folder / FILES[1]).write_bytes(("\n".join(self._pieces) + "\n").encode())
        write_tokenizer_config(folder, config | self.config)

    def __len__(self) -> int:
        return len(self._pieces)

    @cached_property
    def digest(self) -> str:
        return short_digest(json.dumps([self._pieces, self._options]))

    def with_tokens(self, tokens: Sequence[str]) -> EncoderPipeline:
        return EncoderPipeline(self.text, self.config_with(tokens, special=False))

    def add_special_tokens(self, *texts: Sequence[int]) -> Segment:
        """[CLS] A [SEP], or [CLS] A [SEP] B [SEP]."""
        return Segment.around(texts, self.cls_id, self.sep_id, self.sep_id)

    @cached_property
    def inner(self) -> np.ndarray:
        """Whether each piece goes on with a word."""
        return np.array([piece.startswith("##") for piece in self._pieces])

    @cached_property
    def han(self) -> np.ndarray:
        """Whether each piece is a Chinese character."""
        return np.array([bool(HAN.fullmatch(piece)) for piece in self._pieces])

    def words_of(self, ids: Iterable[int]) -> list[str]:
        return self.pieces(ids)

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self._pieces[id] for id in ids]


class _Words:
    """Lines as BERT's words with spaces between them, and the characters that open a word and that go on with one.

    A word of one character, as every Chinese one is, is left out of the lines: it is a piece already.
    """

    MOST_KNOWN = 200_000

    def __init__(self, lowercase: bool) -> None:
        self._normalizer = tokenizers.normalizers.BertNormalizer(lowercase=lowercase)
        self._splitter = tokenizers.pre_tokenizers.BertPreTokenizer()
        self._known: dict[str, str] = {}  # the words of what stood between two spaces

    def __call__(self, lines: list[str]) -> tuple[list[str], set[str], set[str]]:
        if len(self._known) > self.MOST_KNOWN:
            self._known.clear()
        first: set[str] = set()
        inner: set[str] = set()
        for text in set(" ".join(lines).split(" ")).difference(self._known):
            words = [word for word, _ in self._splitter.pre_tokenize_str(self._normalizer.normalize_str(text))]
            for word in words:
                first.add(word[0])
                inner.update(word[1:])
            self._known[text] = " ".join(word for word in words if len(word) > 1)
        return [" ".join(filter(None, map(self._known.get, line.split(" ")))) for line in lines], first, inner


def is_plain(text: str) -> bool:
    """Whether a `tokenizer.json` is BERT's, with nothing added or changed that `WordPiece` does not know of."""
    if "BertNormalizer" not in text:  # most others are far larger, and slow to parse
        return False
    saved = json.loads(text)
    model, normalizer, splitter = (saved.get(part) or {} for part in ("model", "normalizer", "pre_tokenizer"))
    return (
        (normalizer.get("type"), normalizer.get("clean_text")) == ("BertNormalizer", True)
        and splitter.get("type") == "BertPreTokenizer"
        and (model.get("continuing_subword_prefix"), model.get("max_input_chars_per_word")) == ("##", 100)
        and all(piece in model["vocab"] for piece in SPECIAL)
        and all(token["content"] in SPECIAL for token in saved["added_tokens"])
    )


def has_berts_template(text: str, with_type_ids: bool) -> bool:
    """Whether a `tokenizer.json` puts BERT's special tokens around a text and a pair."""
    tokenizer = tokenizers.Tokenizer.from_str(text)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    one, two = tokenizer.encode("[UNK]"), tokenizer.encode("[UNK]", "[UNK]")
    if with_type_ids and two.type_ids != [0, 0, 0, 1, 1]:
        return False
    return one.tokens == ["[CLS]", "[UNK]", "[SEP]"] and two.tokens == [*one.tokens, "[UNK]", "[SEP]"]


def _read_json(file: Path) -> tuple[list[str], dict[str, Any]]:
    saved = read_json(file)
    ids = saved["model"]["vocab"]
    if (size := max(ids.values()) + 1) > len(ids) + MOST_ABSENT:
        raise ValueError(f"it has {len(ids):,} pieces, with ids up to {size - 1:,}")
    pieces = [f"[absent{id}]" for id in range(size)]
    for piece, id in ids.items():
        pieces[id] = piece
    return pieces, {ours: saved["normalizer"][theirs] for ours, theirs in NORMALIZER_OPTIONS.items()}
