"""The tokenizers of NLLB and M2M100, whose sources and translations each open with a token for their language."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from tfm.data.hashing import short_digest
from tfm.data.tokenizers.from_sentence_piece import FAIRSEQ
from tfm.data.tokenizers.marian import MarianPieces
from tfm.data.tokenizers.pipeline import TranslatorPipeline
from tfm.errors import UserError
from tfm.runtime.paths import Path

Languages = tuple[str | None, str | None]  # the codes of the source's and the target's
FLAGS = ("--source-language", "--target-language")
_KEYS = {"source_language": "src_lang", "target_language": "tgt_lang"}  # in tokenizer_config.json: ours, and theirs
_CODE = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|__([a-z]{2,3})__")
# The languages of each of M2M100's vocabularies, in the order of their ids. Its files need not name them.
_M2M_CODES = {
    "m2m100": """
        af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr ht hu
        hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt
        ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu
    """,
    "wmt21": "en ha is ja cs ru zh de",
}


class M2MPieces(MarianPieces):
    """One SentencePiece model for all languages. Their tokens follow the table of ids."""

    files = (FAIRSEQ, "vocab.json")
    published_class = "M2M100Tokenizer"

    def added_ids(self, config: dict[str, Any], size: int) -> dict[str, int]:
        languages = {f"__{code}__": size + n for n, code in enumerate(self.published_codes)}
        return languages | super().added_ids(config, size)

    @property
    def published_codes(self) -> list[str]:
        return _M2M_CODES[self.config.get("language_codes", "m2m100")].split()


class Multilingual:
    """The `pieces`, with the pair of languages to translate between. A config may name them."""

    def __init__(self, pieces: TranslatorPipeline | M2MPieces, languages: Languages = (None, None)) -> None:
        config = pieces.config
        if config.get("legacy_behaviour"):
            raise ValueError("it has legacy_behaviour, which tfm does not support")
        self._pieces, self.end_id, self.pad_id = pieces, pieces.end_id, pieces.pad_id
        self.start_id = pieces.end_id
        usual = (config.get(ours) or config.get(theirs) for ours, theirs in _KEYS.items())
        source, target = (given or code for given, code in zip(languages, usual, strict=True))
        self.languages: Languages = source, target
        found = {token: _CODE.fullmatch(token) for token in sorted(pieces.whole_tokens)}
        self.codes = {code[1] or token: pieces.encode(token)[0] for token, code in found.items() if code}
        self._hidden = {*self.codes.values(), *(pieces.encode("<s>") if "<s>" in found else ())}

    def speaking(self, source: str | None, target: str | None) -> "Multilingual":
        """None keeps a language as it is."""
        for flag, code in zip(FLAGS, (source, target), strict=True):
            if code is not None and code not in self.codes:
                starting = [known for known in self.codes if known.startswith(str(code).lower()[:2])]
                close = difflib.get_close_matches(str(code), starting or self.codes, n=4, cutoff=0)
                raise UserError(f"{flag} {code} is no language of this model; it has codes such as {', '.join(close)}")
        return Multilingual(self._pieces, (source or self.languages[0], target or self.languages[1]))

    def token_of(self, code: str) -> str | None:
        """For a new language, if its code is spelled as this model's are."""
        token = f"__{code}__" if isinstance(self._pieces, M2MPieces) else code
        return token if _CODE.fullmatch(token) else None

    def with_tokens(self, tokens: Sequence[str], special: bool = False) -> "Multilingual":
        return Multilingual(self._pieces.with_tokens(tokens, special), self.languages)

    @property
    def language_ids(self) -> tuple[int, int]:
        source, target = (self.codes.get(code or "") for code in self.languages)
        if source is None or target is None:
            example = ", ".join(list(self.codes)[:3])
            raise UserError(f"this model has many languages; give {' and '.join(FLAGS)}, with codes such as {example}")
        return source, target

    def save(self, folder: Path, **config: Any) -> None:
        """transformers' class for M2M100 refuses to open with a language that it does not know."""
        ours = dict(zip(_KEYS, self.languages, strict=True))
        theirs = {_KEYS[name]: code for name, code in ours.items() if self._is_published(code)}
        self._pieces.save(folder, **ours | dict.fromkeys(_KEYS.values()) | theirs | config)

    def _is_published(self, code: str | None) -> bool:
        return not isinstance(self._pieces, M2MPieces) or code in self._pieces.published_codes

    def __len__(self) -> int:
        return len(self._pieces)

    @property
    def digest(self) -> str:
        return short_digest(repr([self._pieces.digest, self.languages]))

    def encode(self, text: str) -> list[int]:
        return self._pieces.encode(text)

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return self._pieces.encode_all(texts)

    def encode_targets(self, texts: Sequence[str]) -> list[list[int]]:
        _, target = self.language_ids
        return [[target, *ids] for ids in self._pieces.encode_targets(texts)]

    def decode(self, ids: Sequence[int]) -> str:
        return self._pieces.decode([id for id in ids if id not in self._hidden])

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return self._pieces.pieces(ids)

    def ids_of(self, *kinds: str) -> list[int]:
        return self._pieces.ids_of(*kinds)

    def never_written(self) -> Bool[np.ndarray, " pieces"]:
        return self._pieces.never_written()


def openings(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that open every source, and every translation."""
    if not isinstance(tokenizer, Multilingual):
        return [], []
    source, target = tokenizer.language_ids
    return [source], [target]


def require_multilingual(tokenizer: Any) -> Multilingual:
    if not isinstance(tokenizer, Multilingual):
        raise UserError(f"{' and '.join(FLAGS)} are for a model of many languages, such as NLLB; leave them out")
    return tokenizer
