"""Marian's tokenizer: a SentencePiece model for each language, and one table of ids for the pieces of both."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

import sentencepiece

from tfm.data.hashing import short_digest
from tfm.data.tokenizers import tokenizer_config
from tfm.data.tokenizers.protocol import StartsWithPadding
from tfm.runtime.paths import Path

FILES = ("source.spm", "target.spm", "vocab.json")
_SPECIAL = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
_LANGUAGE = re.compile(">>.*?<<")  # as in >>fra<<, which opens a source and picks the language to write


class MarianPieces(StartsWithPadding):
    """`contents` are those of its `files`: the source's model first, and the target's before the table."""

    files: tuple[str, ...] = FILES
    published_class = "MarianTokenizer"

    def __init__(self, contents: Sequence[bytes], config: dict[str, Any]) -> None:
        if config.get("separate_vocabs"):
            raise ValueError("it has separate_vocabs, which tfm does not support")
        self._contents, self.config = list(contents), config | {"tokenizer_class": self.published_class}
        self.languages = config.get("source_lang"), config.get("target_lang")
        self._source, self._target = (sentencepiece.SentencePieceProcessor(model_proto=contents[n]) for n in (0, -2))
        table = json.loads(contents[-1])
        added = self.added_ids(config, len(table))
        self._ids: dict[str, int] = table | added
        self._pieces = {id: piece for piece, id in self._ids.items()}
        special = [config.get(role, usual) for role, usual in _SPECIAL.items()]
        self.pad_id, self.end_id, self.unknown_id = (self._ids[name] for name in special)
        self.whole_tokens, self.words = sorted({*special, *added}), tokenizer_config.added_words(config)
        self._whole = _any_of(self.whole_tokens, self.words)
        self.digest = self._digest_with(self._whole)

    def added_ids(self, config: dict[str, Any], size: int) -> dict[str, int]:
        """Beside a table of this `size`."""
        return {token["content"]: int(id) for id, token in config.get("added_tokens_decoder", {}).items()}

    def with_tokens(self, tokens: Sequence[str], special: bool = False) -> Self:
        """One that is a piece already is left alone, since it may be written inside other words."""
        new = [token for token in tokens if token not in self._ids]
        config = tokenizer_config.with_added(self.config, new, special, self._ids.get, len(self))
        return type(self)(self._contents, config)

    def save(self, folder: Path, **config: Any) -> None:
        for name, content in zip(self.files, self._contents, strict=True):
            (folder / name).write_bytes(content)
        tokenizer_config.write_tokenizer_config(folder, self.config | config)

    def __len__(self) -> int:
        return max(self._pieces) + 1

    def possible_digests(self) -> tuple[str, str]:
        """An older run's may have tokens of one length, as <pad> and <unk> are, the other way round."""
        return self.digest, self._digest_with(_any_of(self.whole_tokens[::-1], self.words))

    def encode(self, text: str) -> list[int]:
        return self._encode(self._source, text, self._whole)

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return list(map(self.encode, texts))

    def encode_targets(self, texts: Sequence[str]) -> list[list[int]]:
        found = [self._encode(self._target, text, self._whole) for text in texts]
        if not self.words:
            return found
        special = _any_of([token for token in self.whole_tokens if token not in self.words], {})
        return list(map(self.faithful, found, (self._encode(self._target, text, special) for text in texts)))

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.shown_pieces(ids)).replace("\u2581", " ").strip()

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self._pieces.get(int(id), f"[absent{id}]") for id in ids]

    def _digest_with(self, whole: re.Pattern[str]) -> str:
        return short_digest(b"".join([*self._contents, whole.pattern.encode()]))

    def _encode(self, model: sentencepiece.SentencePieceProcessor, text: str, whole: re.Pattern[str]) -> list[int]:
        pieces = []
        for number, part in enumerate(whole.split(text)):
            if number % 2:
                pieces.append(part)
            elif language := _LANGUAGE.match(part):
                pieces += [language[0], *model.encode(part[language.end() :], out_type=str)]
            else:
                pieces += model.encode(part, out_type=str)
        return [self._ids.get(piece, self.unknown_id) for piece in pieces]


def _any_of(tokens: list[str], words: dict[str, bool]) -> re.Pattern[str]:
    """The longest is tried first. As in transformers, spaced `words` are matched only between spaces."""
    longest_first = sorted(tokens, key=len, reverse=True)
    each = (rf"(?<![^ ]){re.escape(x)}(?![^ ])" if words.get(x) else re.escape(x) for x in longest_first)
    return re.compile(f"({'|'.join(each)})")
