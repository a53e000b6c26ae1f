"""GPT-2's tokenizer, byte-pair encoding over UTF-8 bytes, in the files that transformers reads."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import tokenizers
from tokenizers.pre_tokenizers import ByteLevel

from tfm.data.hashing import short_digest
from tfm.data.readers.text import read_json
from tfm.data.sentences import UNSPACED
from tfm.data.tokenizers import vocabulary
from tfm.data.tokenizers.protocol import Encoded, Segment
from tfm.data.tokenizers.tokenizer_config import added_tokens, read_tokenizer_config
from tfm.data.tokenizers.words import after_gaps
from tfm.errors import UserError, first_line
from tfm.runtime.paths import Path, PathLike, as_path, on_disk

END = "<|endoftext|>"
# The input transformations of Radford et al. 2018, section 3.3.
TASK_TOKENS = ("<|start|>", "<|delimiter|>", "<|extract|>")
FILES = ("tokenizer.json", "vocab.json", "merges.txt")


class BytePairs:
    files: ClassVar[tuple[str, ...]] = FILES[:1]
    unknown_id = -1  # bytes spell every text
    reads_ahead = False

    def __init__(self, ids: dict[str, int], merges: list[tuple[str, str]]) -> None:
        self._ids, self._merges, self.end_id = ids, merges, ids[END]
        self.pad_id = self.end_id
        self._task_ids = [ids[token] for token in TASK_TOKENS if token in ids]
        self._marked, self._plain = (_pipeline(tokenizers.models.BPE(ids, merges)) for _ in range(2))
        self._marked.add_special_tokens([END])

    @classmethod
    def train(cls, texts: Iterable[str], size: int, may_grow: bool = False) -> "BytePairs":
        size, trained = vocabulary.choose_size(size, 256 + 1, may_grow), _pipeline(tokenizers.models.BPE())
        options: dict[str, Any] = {"initial_alphabet": ByteLevel.alphabet(), "min_frequency": 2, "show_progress": False}
        trainer = tokenizers.trainers.BpeTrainer(vocab_size=size, special_tokens=[END], **options)
        trained.train_from_iterator(vocabulary.sample(texts), trainer)
        vocabulary.note_size(trained.get_vocab_size(), size)
        return cls._from_model(json.loads(trained.to_str())["model"])

    @classmethod
    def load(cls, path: PathLike) -> "BytePairs":
        """From `tokenizer.json`, or a folder with it or with `vocab.json` and `merges.txt`."""
        file = as_path(path) / FILES[0] if as_path(path).is_dir() else as_path(path)
        try:
            config = read_tokenizer_config(file.parent)
            if added := added_tokens(config) - {END}:
                raise ValueError(f"it adds tokens, such as {min(added)!r}")
            if config.get("add_prefix_space"):
                raise ValueError("it has add_prefix_space")
            if file.name == FILES[0] and not file.exists() and file.with_name(FILES[1]).exists():
                with on_disk(file.parent, FILES) as local:
                    return cls(*tokenizers.models.BPE.read_file(*(str(local / name) for name in FILES[1:])))
            saved = read_json(file)
            splitter, model = saved["pre_tokenizer"], saved["model"]
            if saved["normalizer"] or splitter["type"] != "ByteLevel" or splitter["add_prefix_space"]:
                raise ValueError("it splits or changes text in another way")
            if added := {token["content"] for token in saved["added_tokens"]} - {END}:
                raise ValueError(f"it adds tokens, such as {min(added)!r}")
            return cls._from_model(model)
        except UserError:
            raise
        except Exception as error:  # tokenizers raises the bare Exception
            raise UserError(f"{path} is not GPT-2's kind of tokenizer ({first_line(error)})") from None

    @classmethod
    def _from_model(cls, model: dict[str, Any]) -> "BytePairs":
        merges: list[Any] = [tuple(pair.split(" ") if isinstance(pair, str) else pair) for pair in model["merges"]]
        return cls(model["vocab"], merges)

    def save(self, folder: Path, **config: Any) -> None:
        config |= {"tokenizer_class": "GPT2Tokenizer"} | dict.fromkeys(("bos_token", "eos_token", "pad_token"), END)
        (folder / FILES[0]).write_bytes(self._marked.to_str().encode())
        (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")

    def with_task_tokens(self) -> "BytePairs":
        added = [token for token in TASK_TOKENS if token not in self._ids]
        return type(self)(self._ids | {token: id for id, token in enumerate(added, len(self))}, self._merges)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._ids, self._merges)

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def digest(self) -> str:
        return short_digest(json.dumps([self._ids, self._merges], sort_keys=True))

    def encode(self, text: str) -> list[int]:
        """An `<|endoftext|>` in the text is the special token."""
        return self._marked.encode(text).ids

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._marked.encode_batch_fast(texts)]

    def encode_corpus(self, texts: Sequence[str]) -> list[tokenizers.Encoding]:
        """Ids, and offsets that leave out a token's space. An `<|endoftext|>` in a corpus is only text."""
        return self._plain.encode_batch(texts)

    def encode_words(self, words: Sequence[str]) -> list[Encoded]:
        """Each word as it would be encoded in running text: after a space, if its script has spaces."""
        return after_gaps(self, words, ["" if UNSPACED.match(word) else " " for word in words])

    def add_special_tokens(self, *texts: Sequence[int]) -> Segment:
        """Start A extract, or start A delimiter B extract. Before fine-tuning, the texts alone, as two documents."""
        if self._task_ids:
            segment = Segment.around(texts, *self._task_ids)
        else:
            segment = Segment.around(texts, None, self.end_id, None if any(map(len, texts)) else self.end_id)
        return segment._replace(summary=len(segment.ids) - 1)

    def decode(self, ids: Iterable[int]) -> str:
        return self._marked.decode([int(id) for id in ids], skip_special_tokens=False)

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [as_text(self._plain.id_to_token(int(id)) or "") for id in ids]


def as_text(piece: str) -> str:
    """Bytes that are only part of a character are written as <0xE4>. An added token is text already."""
    if not set(piece) <= _BYTES.keys():
        return piece
    text = bytes(_BYTES[symbol] for symbol in piece).decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda byte: f"<0x{ord(byte[0]) & 255:02X}>", text)


def _pipeline(model: tokenizers.models.BPE) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.decoder = ByteLevel(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.ByteLevel(add_prefix_space=False, trim_offsets=True)
    return tokenizer


# A byte that prints is its own symbol, and the others are numbered in order from U+0100.
_PRINTING = [byte for byte in range(256) if chr(byte) in ByteLevel.alphabet()]
_BYTES = {chr(byte): byte for byte in _PRINTING}
_BYTES |= {chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTING)))}
