"""GPT-2's tokenizer, byte-pair encoding over UTF-8 bytes, in the files that transformers reads."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import tokenizers
from tokenizers.pre_tokenizers import ByteLevel

from tfm.data.hashing import short_digest
from tfm.data.readers.text import read_json
from tfm.data.sentences import UNSPACED
from tfm.data.tokenizers import vocabulary
from tfm.data.tokenizers.pipeline import Pipeline
from tfm.data.tokenizers.protocol import Segment
from tfm.data.tokenizers.tokenizer_config import added_tokens, read_tokenizer_config
from tfm.errors import UserError, first_line
from tfm.runtime.paths import PathLike, as_path, on_disk

END = "<|endoftext|>"
# The input transformations of Radford et al. 2018, section 3.3.
TASK_TOKENS = ("<|start|>", "<|delimiter|>", "<|extract|>")
FILES = ("tokenizer.json", "vocab.json", "merges.txt")


class BytePairs(Pipeline):
    """Known by its ids and its merges, whichever files they came from."""

    files: ClassVar[tuple[str, ...]] = FILES[:1]
    unknown_id = -1  # bytes spell every text
    reads_ahead = False

    def __init__(self, ids: dict[str, int], merges: list[tuple[str, str]]) -> None:
        self._ids, self._merges, self.end_id = ids, merges, ids[END]
        self.pad_id = self.end_id
        self._task_ids = [ids[token] for token in TASK_TOKENS if token in ids]
        tokenizer = _over_bytes(tokenizers.models.BPE(ids, merges))
        tokenizer.add_special_tokens([END])
        roles = dict.fromkeys(("bos_token", "eos_token", "pad_token"), END)
        super().__init__(tokenizer.to_str(), {"tokenizer_class": "GPT2Tokenizer"} | roles)

    @classmethod
    def train(cls, texts: Iterable[str], size: int, may_grow: bool = False) -> "BytePairs":
        size = vocabulary.choose_size(size, 256 + 1, may_grow)
        trained = _over_bytes(tokenizers.models.BPE())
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

    def with_task_tokens(self) -> "BytePairs":
        added = [token for token in TASK_TOKENS if token not in self._ids]
        return type(self)(self._ids | {token: id for id, token in enumerate(added, len(self))}, self._merges)

    @cached_property
    def digest(self) -> str:
        return short_digest(json.dumps([self._ids, self._merges], sort_keys=True))

    def gap_before(self, word: str) -> str:
        """A space, if its script has spaces."""
        return "" if UNSPACED.match(word) else " "

    def add_special_tokens(self, *texts: Sequence[int]) -> Segment:
        """Start A extract, or start A delimiter B extract. Before fine-tuning, the texts alone, as two documents."""
        if self._task_ids:
            segment = Segment.around(texts, *self._task_ids)
        else:
            segment = Segment.around(texts, None, self.end_id, None if any(map(len, texts)) else self.end_id)
        return segment._replace(summary=len(segment.ids) - 1)

    def decode(self, ids: Iterable[int]) -> str:
        return self.backend.decode([int(id) for id in ids], skip_special_tokens=False)


def _over_bytes(model: tokenizers.models.BPE) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.decoder = ByteLevel(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.ByteLevel(add_prefix_space=False, trim_offsets=True)
    return tokenizer
