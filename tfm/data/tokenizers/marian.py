"""Marian's tokenizer: a SentencePiece model for each language, and one table of ids for the pieces of both."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import sentencepiece

from tfm.data.hashing import short_digest
from tfm.data.tokenizers import tokenizer_config
from tfm.data.tokenizers.protocol import StartsWithPadding
from tfm.runtime.paths import Path

FILES = ("source.spm", "target.spm", "vocab.json")
_SPECIAL = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
_LANGUAGE = re.compile(">>.*?<<")  # as in >>fra<<, which opens a source and picks the language to write


class MarianPieces(StartsWithPadding):
    """`contents` are those of the `FILES`."""

    def __init__(self, contents: Sequence[bytes], config: dict[str, Any]) -> None:
        if config.get("separate_vocabs"):
            raise ValueError("it has separate_vocabs, which tfm does not support")
        self._contents, self._config = list(contents), config | {"tokenizer_class": "MarianTokenizer"}
        self._source, self._target = (sentencepiece.SentencePieceProcessor(model_proto=model) for model in contents[:2])
        added = {token["content"]: int(id) for id, token in config.get("added_tokens_decoder", {}).items()}
        self._ids: dict[str, int] = json.loads(contents[2]) | added
        self._pieces = {id: piece for piece, id in self._ids.items()}
        special = [config.get(role, usual) for role, usual in _SPECIAL.items()]
        self.pad_id, self.end_id, self.unknown_id = (self._ids[name] for name in special)
        self._whole_tokens = sorted({*special, *added})
        self._whole = _any_of(self._whole_tokens)
        self.digest = self._digest_with(self._whole)

    def save(self, folder: Path, **config: Any) -> None:
        for name, content in zip(FILES, self._contents, strict=True):
            (folder / name).write_bytes(content)
        tokenizer_config.write_tokenizer_config(folder, self._config | config)

    def __len__(self) -> int:
        return max(self._pieces) + 1

    def possible_digests(self) -> tuple[str, str]:
        """An older run's may have tokens of one length, as <pad> and <unk> are, the other way round."""
        return self.digest, self._digest_with(_any_of(self._whole_tokens[::-1]))

    def encode(self, text: str) -> list[int]:
        return self._encode(self._source, text)

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return list(map(self.encode, texts))

    def encode_targets(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._encode(self._target, text) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.shown_pieces(ids)).replace("\u2581", " ").strip()

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self._pieces.get(int(id), f"[absent{id}]") for id in ids]

    def _digest_with(self, whole: re.Pattern[str]) -> str:
        return short_digest(b"".join([*self._contents, whole.pattern.encode()]))

    def _encode(self, model: sentencepiece.SentencePieceProcessor, text: str) -> list[int]:
        pieces = []
        for number, part in enumerate(self._whole.split(text)):
            if number % 2:
                pieces.append(part)
            elif language := _LANGUAGE.match(part):
                pieces += [language[0], *model.encode(part[language.end() :], out_type=str)]
            else:
                pieces += model.encode(part, out_type=str)
        return [self._ids.get(piece, self.unknown_id) for piece in pieces]


def _any_of(tokens: list[str]) -> re.Pattern[str]:
    """The longest is tried first."""
    return re.compile(f"({'|'.join(map(re.escape, sorted(tokens, key=len, reverse=True)))})")
