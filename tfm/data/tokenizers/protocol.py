"""What a tokenizer does. A token is an id or, for a model that reads spellings, a tuple that starts with one."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

from tfm.runtime.paths import Path, PathLike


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
    files: ClassVar[tuple[str, ...]]  # that `load` reads, of those that `save` writes

    @classmethod
    def load(cls, path: PathLike) -> Self: ...

    def save(self, folder: Path) -> None: ...

    def __len__(self) -> int: ...

    @property
    def digest(self) -> str:
        """By which a run knows it again."""

    def encode(self, text: str) -> list[Any]:
        """Without special tokens."""

    def encode_all(self, texts: Sequence[str]) -> list[list[Any]]: ...

    def pieces(self, ids: Sequence[Any]) -> list[str]: ...


AnyTokenizer = TypeVar("AnyTokenizer", bound=Tokenizer)


class BackboneTokenizer(Tokenizer, Protocol):
    """What pretraining and fine-tuning need as well."""

    unknown_id: Any
    reads_ahead: bool  # whether the model's state at a token knows the tokens after it

    def encode_corpus(self, texts: Sequence[str]) -> Sequence[Encoding]:
        """A special token's name in these texts is only text."""

    def encode_words(self, words: Sequence[str]) -> Sequence[Encoding]:
        """Each word as it would be encoded in running text."""

    def add_special_tokens(self, *texts: Sequence[Any]) -> Segment: ...
