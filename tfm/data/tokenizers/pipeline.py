"""A `tokenizer.json`, run by the `tokenizers` library: any such file, and those of published models."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from tfm.data.hashing import short_digest
from tfm.data.sentences import HAN
from tfm.data.tokenizers import tokenizer_config
from tfm.data.tokenizers.protocol import Encoded, Encoding, Segment, StartsWithPadding
from tfm.runtime.paths import Path

FILE = "tokenizer.json"
MASK = "[MASK]"  # stands for any model's mask token
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_HAN_BYTES = tuple(f"<0x{byte:X}>" for byte in range(0xE4, 0xEA))  # that the common Chinese characters start with
# In T5's own vocabulary a sentinel starts a word, and its tokenizer.json has lost that space.
_BEFORE_SENTINEL = re.compile(r"(?<=\S)(?=<extra_id_\d+>)")
# In a vocabulary of bytes, one that prints is its own symbol, and the others are numbered in order from U+0100.
_PRINTING = sorted(byte for byte in map(ord, pre_tokenizers.ByteLevel.alphabet()) if byte < 256)
_BYTES = {chr(byte): byte for byte in _PRINTING}
_BYTES |= {chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTING)))}


class Pipeline:
    """`text` is the file's, and `config` what `read_tokenizer_config` gives. Raises `ValueError` if they disagree.

    A family's subclass adds its special tokens.
    """

    def __init__(self, text: str, config: dict[str, Any]) -> None:
        self.text, self.config = text, config

    @cached_property
    def backend(self) -> tokenizers.Tokenizer:
        return self._build()

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds its own backends, since a copied one would forget `encode_special_tokens`."""
        return {name: value for name, value in vars(self).items() if not isinstance(value, tokenizers.Tokenizer)}

    def save(self, folder: Path, **config: Any) -> None:
        text = self.text
        if config.get("add_prefix_space"):  # the generic classes take this from the file alone
            tokenizer = tokenizers.Tokenizer.from_str(text)
            _apply_options(tokenizer, {"add_prefix_space": True})
            text = tokenizer.to_str()
        (folder / FILE).write_bytes(text.encode())
        tokenizer_config.write_tokenizer_config(folder, self.config | config)

    def __len__(self) -> int:
        return self._size

    @cached_property
    def digest(self) -> str:
        """A choice of languages is no part of the pieces."""
        config = {name: x for name, x in self.config.items() if name not in tokenizer_config.LANGUAGE_KEYS}
        return short_digest(self.text + json.dumps(config, sort_keys=True))

    def encode(self, text: str) -> list[int]:
        """Without special tokens around it. The name of one in the text is that token."""
        return self.encode_all([text])[0]

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def encode_corpus(self, texts: Sequence[str]) -> list[Any]:
        """Ids and character offsets. A special token's name in a corpus is only text."""
        return self._corpus_backend.encode_batch(texts, add_special_tokens=False)

    def encode_words(self, words: Sequence[str]) -> Sequence[Encoding]:
        """Each word as it would be encoded in running text. Offsets are within the word."""
        gaps = list(map(self.gap_before, words))
        found = self.encode_corpus([gap + word for gap, word in zip(gaps, words, strict=True)])
        return [
            Encoded(encoding.ids, [(max(0, a - len(gap)), b - len(gap)) for a, b in encoding.offsets])
            for gap, encoding in zip(gaps, found, strict=True)
        ]

    def gap_before(self, word: str) -> str:
        """A space, as transformers has before each word of a sentence that is already split."""
        return " "

    def pieces(self, ids: Iterable[int]) -> list[str]:
        """A piece of bytes is given as its text."""
        pieces = [self.backend.id_to_token(int(id)) or f"[absent{id}]" for id in ids]
        is_bytes = isinstance(self.backend.decoder, tokenizers.decoders.ByteLevel)
        return list(map(_as_text, pieces)) if is_bytes else pieces

    @cached_property
    def _size(self) -> int:
        size = self.backend.get_vocab_size()
        while self.backend.id_to_token(size) is not None:  # a vocabulary may have a piece twice
            size += 1
        return size

    @cached_property
    def _corpus_backend(self) -> tokenizers.Tokenizer:
        tokenizer = self._build()
        tokenizer.encode_special_tokens = True
        return tokenizer

    def _build(self) -> tokenizers.Tokenizer:
        tokenizer = tokenizers.Tokenizer.from_str(self.text)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if self.config["tokenizer_class"] not in tokenizer_config.GENERIC:
            _apply_options(tokenizer, self.config)
        _add_tokens(tokenizer, self.config)
        return tokenizer

    def config_with(self, tokens: Sequence[str], special: bool) -> dict[str, Any]:
        """Of tokens that the normalizer makes equal, only the first is added."""
        normalize = self.backend.normalizer.normalize_str if self.backend.normalizer and not special else str
        distinct = {normalize(token): token for token in reversed(tokens)}
        new = [token for token in tokens if distinct[normalize(token)] == token]
        # transformers numbers the config's added tokens before the file's, so the config has to list them all.
        earlier = {
            str(id): {name: getattr(token, name) for name in ("content", *_FLAGS)}
            for id, token in self.backend.get_added_tokens_decoder().items()
        }
        config = self.config | {"added_tokens_decoder": earlier}
        return tokenizer_config.with_added(config, new, special, self.backend.token_to_id, len(self))

    def _special(self, role: str, *usual: str) -> int:
        names = [self.config[role]] if role in self.config else usual
        for name in names:
            if (id := self.backend.token_to_id(name)) is not None:
                self.config[role] = name
                return id
        raise ValueError(f"it has no {role} {' or '.join(names)}")


class Trimmed:
    """An encoding whose offsets leave out the spaces that the text has before a token.

    The library's `trim_offsets` goes by the token instead, and so takes a letter off if the space was an added one.
    """

    def __init__(self, text: str, encoding: tokenizers.Encoding) -> None:
        self._text, self._encoding = text, encoding
        self.ids: list[int] = encoding.ids

    @property
    def word_ids(self) -> list[int | None]:
        return self._encoding.word_ids

    @cached_property
    def offsets(self) -> list[tuple[int, int]]:
        return [(end - len(self._text[start:end].lstrip()), end) for start, end in self._encoding.offsets]


class EncoderPipeline(Pipeline):
    reads_ahead = True

    def __init__(self, text: str, config: dict[str, Any]) -> None:
        super().__init__(text, config)
        self.pad_id = self._special("pad_token", "[PAD]", "<pad>")
        self.unknown_id = self._special("unk_token", "[UNK]", "<unk>")
        self.mask_id = self._special("mask_token", MASK, "<mask>")
        self._templates = {1: self._template("a"), 2: self._template("a", "a")}
        if [id is None for id, _ in self._templates[1]] != [False, True, False]:
            raise ValueError("its post_processor does not put one special token on each side of a text")
        self.cls_id, self.sep_id = self.add_special_tokens([]).ids
        special = {id for id, token in self.backend.get_added_tokens_decoder().items() if token.special}
        self.special_ids = sorted({self.pad_id, self.unknown_id, self.cls_id, self.sep_id, self.mask_id, *special})

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return super().encode_all([text.replace(MASK, self.config["mask_token"]) for text in texts])

    def encode_corpus(self, texts: Sequence[str]) -> list[Trimmed]:
        return list(map(Trimmed, texts, super().encode_corpus(texts)))

    def with_tokens(self, tokens: Sequence[str]) -> "EncoderPipeline":
        return EncoderPipeline(self.text, self.config_with(tokens, special=False))

    def add_special_tokens(self, *texts: Sequence[int]) -> Segment:
        segment, waiting = Segment([], [], [], summary=0), iter(texts)
        for id, type_id in self._templates[len(texts)]:
            if id is None:
                segment.starts.append(len(segment.ids))
            ids = next(waiting) if id is None else [id]
            segment.ids.extend(ids)
            segment.type_ids.extend([type_id] * len(ids))
        return segment

    def words_of(self, ids: Iterable[int]) -> list[str]:
        """The text of each token alone, which may start with a space."""
        return self.backend.decode_batch([[int(id)] for id in ids], skip_special_tokens=False)

    @cached_property
    def han(self) -> np.ndarray:
        """Whether each piece has a Chinese character, or the start of one."""
        pieces = self.pieces(range(len(self)))
        return np.array([bool(HAN.search(piece)) or piece.lstrip().startswith(_HAN_BYTES) for piece in pieces])

    @cached_property
    def _corpus_backend(self) -> tokenizers.Tokenizer:
        tokenizer = self._build()
        tokenizer.encode_special_tokens = True
        tokenizer.post_processor = None  # with no special tokens to add, it would only trim offsets
        return tokenizer

    def _template(self, first: str, second: str | None = None) -> list[tuple[int | None, int]]:
        """The special tokens around a text or a pair, with None for each text; and their type ids."""
        encoding = self.backend.encode(first, second)
        template: list[tuple[int | None, int]] = []
        seen = set()
        for id, type_id, text in zip(encoding.ids, encoding.type_ids, encoding.sequence_ids, strict=True):
            if text is None or text not in seen:
                template.append((id if text is None else None, type_id))
            seen.add(text)
        return template


class TranslatorPipeline(Pipeline, StartsWithPadding):
    """Of T5 and of NLLB."""

    def __init__(self, text: str, config: dict[str, Any]) -> None:
        super().__init__(text, config)
        self.pad_id = self._special("pad_token", "[PAD]", "<pad>")
        self.unknown_id = self._special("unk_token", "[UNK]", "<unk>")
        self.end_id = self._special("eos_token", "</s>")
        self.words = tokenizer_config.added_words(config)
        self.whole_tokens = [token.content for token in self.backend.get_added_tokens_decoder().values()]

    def with_tokens(self, tokens: Sequence[str], special: bool = False) -> "TranslatorPipeline":
        """One that is a piece already is left alone, since it may be written inside other words."""
        new = [token for token in tokens if self.backend.token_to_id(token) is None]
        return TranslatorPipeline(self.text, self.config_with(new, special))

    def encode_targets(self, texts: Sequence[str]) -> list[list[int]]:
        if not self.words:
            return self.encode_all(texts)
        plain = self._without_words.encode_batch_fast(texts, add_special_tokens=False)
        return list(map(self.faithful, self.encode_all(texts), (encoding.ids for encoding in plain)))

    @cached_property
    def _without_words(self) -> tokenizers.Tokenizer:
        tokenizer = self._build()
        tokenizer.add_special_tokens(list(self.words))
        tokenizer.encode_special_tokens = True
        return tokenizer

    def decode(self, ids: Sequence[int]) -> str:
        pieces, decoder = self.shown_pieces(ids), self.backend.decoder
        text = decoder.decode(pieces) if decoder else " ".join(pieces)
        return _BEFORE_SENTINEL.sub(" ", text)


def _as_text(piece: str) -> str:
    """Bytes that are only part of a character are written as <0xE4>. An added token is text already."""
    if not set(piece) <= _BYTES.keys():
        return piece
    text = bytes(_BYTES[symbol] for symbol in piece).decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda byte: f"<0x{ord(byte[0]) & 255:02X}>", text)


def _apply_options(tokenizer: tokenizers.Tokenizer, config: dict[str, Any]) -> None:
    """What transformers' classes do otherwise than the file says."""
    if isinstance(tokenizer.normalizer, normalizers.BertNormalizer):
        for ours, theirs in tokenizer_config.NORMALIZER_OPTIONS.items():
            if ours in config:
                setattr(tokenizer.normalizer, theirs, config[ours])
    if isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel) and "add_prefix_space" in config:
        tokenizer.pre_tokenizer.add_prefix_space = bool(config["add_prefix_space"])
    if config.get("tokenizer_class", "").startswith("DebertaV2"):
        steps = [tokenizer.normalizer] if tokenizer.normalizer else []
        tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Strip(left=False, right=True)])
    # As in SentencePiece, a space at a text's end or before a special token is no token.
    if isinstance(tokenizer.pre_tokenizer, pre_tokenizers.Metaspace):
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), tokenizer.pre_tokenizer])


def _add_tokens(tokenizer: tokenizers.Tokenizer, config: dict[str, Any]) -> None:
    known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    for id, token in sorted(config.get("added_tokens_decoder", {}).items(), key=lambda item: int(item[0])):
        content, flags = token["content"], {name: token[name] for name in _FLAGS if name in token}
        if content not in known:
            tokenizer.add_tokens([tokenizers.AddedToken(content, **flags)])
            known.add(content)
        if tokenizer.token_to_id(content) != int(id):
            raise ValueError(f"its added token {content!r} has the id {id}, which does not follow from the vocabulary")
    tokenizer.add_special_tokens([name for name in config.get("additional_special_tokens", ()) if name not in known])
