"""What a tokenizer does. A token is an id or, for a model that reads spellings, a tuple that starts with one."""

import re
from collections.abc import Iterable, Sequence, Sized
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from jaxtyping import Bool

from tfm.runtime.paths import Path, PathLike

UNKNOWN_MARK = "\u2047"  # ⁇, which SentencePiece writes for its unknown token
BARRED = -1e4  # the bias that an export gives the logit of a piece that is never written
SPACE = "\u2581"
_CLOSING = re.compile(SPACE + r"[.,;:!?)\]'’-]")


class Encoding(Protocol):
    """A text's tokens, and the characters of each."""

    @property
    def ids(self) -> list[Any]: ...

    @property
    def offsets(self) -> list[tuple[int, int]]: ...


class Encoded(NamedTuple):
    ids: list[Any]
    offsets: list[tuple[int, int]]


class Segment(NamedTuple):
    """One or two texts among a model's special tokens."""

    ids: list[Any]
    type_ids: list[int]
    starts: list[int]  # of each text
    summary: int  # the place whose state stands for the whole

    @classmethod
    def around(cls, texts: Sequence[Sequence[Any]], start: Any, between: Any, end: Any) -> "Segment":
        """None leaves a special token out."""
        ids, starts = [] if start is None else [start], []
        type_ids = [0] * len(ids)
        for type_id, text in enumerate(texts):
            starts.append(len(ids))
            after = between if type_id < len(texts) - 1 else end
            ids += [*text] if after is None else [*text, after]
            type_ids += [type_id] * (len(ids) - len(type_ids))
        return cls(ids, type_ids, starts, summary=0)


class Tokenizer(Protocol):
    def save(self, folder: Path) -> None: ...

    def __len__(self) -> int: ...

    @property
    def digest(self) -> str:
        """By which a run knows it again."""

    def encode(self, text: str) -> list[Any]:
        """Without special tokens."""

    def encode_all(self, texts: Sequence[str]) -> list[list[Any]]: ...

    def pieces(self, ids: Sequence[Any]) -> list[str]: ...


AnyTokenizer = TypeVar("AnyTokenizer", bound=Tokenizer, covariant=True)


class Loader(Protocol[AnyTokenizer]):
    """A tokenizer's class, or a choice among several."""

    @property
    def files(self) -> tuple[str, ...]:
        """That `load` reads, of those that `save` writes."""

    def load(self, path: PathLike) -> AnyTokenizer: ...


class BackboneTokenizer(Tokenizer, Protocol):
    """What pretraining and fine-tuning need as well."""

    unknown_id: Any
    reads_ahead: bool  # whether the model's state at a token knows the tokens after it

    def encode_corpus(self, texts: Sequence[str]) -> Sequence[Encoding]:
        """A special token's name in these texts is only text."""

    def encode_words(self, words: Sequence[str]) -> Sequence[Encoding]:
        """Each word as it would be encoded in running text."""

    def add_special_tokens(self, *texts: Sequence[Any]) -> Segment: ...


class EncoderTokenizer(BackboneTokenizer, Protocol):
    """What masked LM needs as well."""

    pad_id: int
    cls_id: int
    sep_id: int
    mask_id: int
    special_ids: list[int]

    @property
    def han(self) -> Bool[np.ndarray, " pieces"]:
        """Whether each piece is Chinese."""

    def words_of(self, ids: Sequence[int]) -> list[str]:
        """Each token as a guess for a mask."""

    def save(self, folder: Path, **config: Any) -> None:
        """With more fields for `tokenizer_config.json`."""


class TranslatorTokenizer(Tokenizer, Protocol):
    """`encode` is for a source."""

    end_id: int

    @property
    def start_id(self) -> int: ...

    def encode_targets(self, texts: Sequence[str]) -> list[list[int]]: ...

    def decode(self, ids: Sequence[int]) -> str:
        """Without the control pieces, and with `UNKNOWN_MARK` for the unknown one."""

    def ids_of(self, *kinds: str) -> list[int]:
        """The ids of the `control`, `unknown` or `byte` pieces."""

    def never_written(self) -> Bool[np.ndarray, " pieces"]:
        """The pieces that have no place in a translation."""


class StartsWithPadding(Sized):
    """The special pieces of T5 and Marian. They may write the unknown one, for a character that they cannot spell."""

    pad_id: int
    end_id: int
    unknown_id: int
    words: dict[str, bool]  # added tokens, which hold no mark of a space; and whether each has one before it

    @property
    def start_id(self) -> int:
        return self.pad_id

    def ids_of(self, *kinds: str) -> list[int]:
        ids = {"control": [self.pad_id, self.end_id], "unknown": [self.unknown_id], "byte": []}
        return [id for kind in kinds for id in ids[kind]]

    def never_written(self) -> Bool[np.ndarray, " pieces"]:
        return np.arange(len(self)) == self.pad_id

    def pieces(self, ids: Iterable[int]) -> list[str]:
        raise NotImplementedError

    def decode(self, ids: Sequence[int]) -> str:
        raise NotImplementedError

    def faithful(self, ids: list[int], without_words: list[int]) -> list[int]:
        """A target keeps its added words only if its spaces come back as they were, or if nothing else spells it."""
        keeps = self.unknown_id in without_words or self.decode(ids) == self.decode(without_words)
        return ids if keeps else without_words

    def shown_pieces(self, ids: Iterable[int]) -> list[str]:
        """Those that make a translation's text."""
        ids = [id for id in ids if id not in self.ids_of("control")]
        pieces = [UNKNOWN_MARK if id == self.unknown_id else x for id, x in zip(ids, self.pieces(ids), strict=True)]
        return _with_spaced_words(pieces, self.words) if self.words else pieces


def _with_spaced_words(pieces: list[str], words: dict[str, bool]) -> list[str]:
    """What follows an added word is encoded as if after a space, which Chinese and closing punctuation did not have."""
    shown = [SPACE + piece if words.get(piece) else piece for piece in pieces]
    for n, piece in enumerate(pieces[:-1]):
        if piece in words and (not words[piece] or _CLOSING.match("".join(pieces[n + 1 : n + 3]))):
            shown[n + 1] = shown[n + 1].removeprefix(SPACE)
    return shown


def never_written(tokenizer: TranslatorTokenizer, vocab_size: int) -> Bool[np.ndarray, " vocab"]:
    """A published model may also have more embeddings than pieces."""
    return np.pad(tokenizer.never_written(), (0, vocab_size - len(tokenizer)), constant_values=True)
