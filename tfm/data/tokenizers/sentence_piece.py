"""The translator's tokenizer: SentencePiece, with bytes for the characters that it has no piece for."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import regex
import sentencepiece
from jaxtyping import Bool

from tfm.data.chunks import Spool, chunked
from tfm.data.hashing import short_digest
from tfm.data.markup.literals import MARKS, PLACEHOLDER, TERM_END, TERM_START
from tfm.data.markup.tags import TAG
from tfm.data.tokenizers import vocabulary
from tfm.errors import UserError
from tfm.runtime.paths import Path, PathLike, as_path

FILE = "tokenizer.model"
# SentencePiece writes a space as U+2581, so a real U+2581 travels as a code point that Unicode keeps out of text.
_SPACE_MARK, _STAND_IN = "\u2581", "\ufdd0"
_RESERVED_PIECES = 4 + 256
# Half of the sample finds this many pieces as well as all of it does, in half of the trainer's memory.
SMALL_VOCABULARY = 8000
WHOLE_SHARE = 10  # at most one in so many of the longer pieces is markup
_MARKUP, _MAY_BE_MARKUP = regex.compile(f"{TAG.pattern}|{PLACEHOLDER.pattern}"), regex.compile("[<%{$]")
_RESERVED_NAMES = regex.compile(r"</?s>|<pad>|<unk>|<0x..>")


class SentencePiece:
    files: ClassVar[tuple[str, ...]] = (FILE,)

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.digest = short_digest(model)
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.start_id: int = self._pieces.bos_id()
        self.end_id: int = self._pieces.eos_id()

    @classmethod
    def train(cls, texts: Iterable[str], size: int, may_grow: bool = False, marks: bool = False) -> "SentencePiece":
        """If it has room, the text's common tags and placeholders are pieces, and so are the `marks` to copy."""
        capacity = vocabulary.SAMPLE_CHARACTERS // 2 if size <= SMALL_VOCABULARY else vocabulary.SAMPLE_CHARACTERS
        lines: Spool[str] = Spool()
        characters = {" "}
        markup: Counter[str] = Counter()
        for chunk in chunked(vocabulary.sample(texts, capacity), vocabulary.AT_ONCE):
            # The trainer makes no piece of a tab, so bytes spell it.
            chunk = [line.replace(_SPACE_MARK, _STAND_IN).replace("\t", " ") for line in chunk]
            characters.update(*chunk)
            markup.update(match[0] for match in _MARKUP.finditer("\n".join(filter(_MAY_BE_MARKUP.search, chunk))))
            lines.extend(chunk)
        size = vocabulary.choose_size(size, len(characters) + _RESERVED_PIECES, may_grow)
        ids = {"pad_id": 0, "unk_id": 1, "bos_id": 2, "eos_id": 3}
        whole = _whole_pieces(markup, marks, (size - len(characters) - _RESERVED_PIECES) // WHOLE_SHARE)
        options = {"byte_fallback": True, "remove_extra_whitespaces": False, "user_defined_symbols": whole}
        tokenizer = cls(vocabulary.train_pieces(lines, size, **options, **ids))
        vocabulary.note_size(len(tokenizer), size)
        return tokenizer

    @classmethod
    def load(cls, path: PathLike) -> "SentencePiece":
        """From a SentencePiece model file, or a folder that holds one."""
        file = as_path(path) / FILE if as_path(path).is_dir() else as_path(path)
        try:
            tokenizer = cls(file.read_bytes())
        except OSError as error:
            raise UserError(f"cannot read {file}: {error.strerror}") from None
        except (RuntimeError, ValueError):
            raise UserError(f"{file} is not a SentencePiece model") from None
        if min(tokenizer.start_id, tokenizer.end_id) < 0:
            raise UserError(f"{file} has no <s> or no </s> piece; a translator needs a vocabulary with both")
        return tokenizer

    def save(self, folder: Path) -> None:
        (folder / FILE).write_bytes(self.model)

    def __len__(self) -> int:
        return len(self._pieces)

    def encode(self, text: str) -> list[int]:
        return self._pieces.encode(text.replace(_SPACE_MARK, _STAND_IN))

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return self._pieces.encode([text.replace(_SPACE_MARK, _STAND_IN) for text in texts])

    def encode_targets(self, texts: Sequence[str]) -> list[list[int]]:
        return self.encode_all(texts)

    def decode(self, ids: Sequence[int]) -> str:
        return self._pieces.decode([int(id) for id in ids]).replace(_STAND_IN, _SPACE_MARK)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self._names[id] for id in ids]

    def ids_of(self, *kinds: str) -> list[int]:
        return sorted(id for kind in kinds for id in self._kinds[kind])

    @cached_property
    def _names(self) -> list[str]:
        return self._pieces.id_to_piece(list(range(len(self))))

    @cached_property
    def _kinds(self) -> dict[str, list[int]]:
        tests = {"control": self._pieces.is_control, "unknown": self._pieces.is_unknown, "byte": self._pieces.is_byte}
        return {kind: list(filter(test, range(len(self)))) for kind, test in tests.items()}

    def never_written(self) -> Bool[np.ndarray, " pieces"]:
        """The pieces that have no place in a translation: <unk>, and the control pieces but </s>."""
        never = np.zeros(len(self), bool)
        never[self.ids_of("control", "unknown")] = True
        never[self.end_id] = False
        return never


def _whole_pieces(markup: Counter[str], has_marks: bool, room: int) -> list[str]:
    """Markup that stands once, or has a space in it, is spelled out."""
    marks = [space + mark for mark in (*MARKS, TERM_START) for space in ("", _SPACE_MARK)] + [TERM_END]
    usable = (text for text, count in markup.most_common() if count > 1 and not regex.search(r"\s", text))
    common = [text for text in usable if not _RESERVED_NAMES.fullmatch(text)]
    return list(dict.fromkeys([*marks * (has_marks and len(marks) <= room), *common]))[:room]
