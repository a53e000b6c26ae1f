"""The languages that a served translator takes. A request for others is refused, and never answered in these."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfm.data.readers.languages import CODES, NAMES, language_of
from tfm.data.tokenizers.multilingual import Languages, Multilingual
from tfm.errors import UserError
from tfm.runtime.console import listed, quoted

AUTO = "auto"
T5_SOURCE, T5_TARGETS = "en", ("de", "fr", "ro")  # its training had these (Raffel et al. 2020, section 2.3)


class Direction(NamedTuple):
    """How a translator is told what to do."""

    languages: Languages = (None, None)  # for a model of many
    prefix: str | None = None


class Directions(NamedTuple):
    sources: Sequence[str]  # none if they are not known, and then a request may name any
    targets: Sequence[str]
    usual: Direction  # of a request that names no language
    told_by: str | None = None  # "languages" or "prefix", if it has more directions than one

    @classmethod
    def of(cls, model: Any, prefix: str | None) -> "Directions":
        """`prefix` is the command's."""
        tokenizer = model.tokenizer
        if isinstance(tokenizer, Multilingual):
            codes = list(tokenizer.codes)
            return cls(codes, codes, Direction(tokenizer.languages, prefix), "languages")
        if prefix is None and model.limits.prefix is None:
            return cls([T5_SOURCE], T5_TARGETS, Direction(prefix=""), "prefix")
        source, target = (_if_known(name) for name in model.languages(prefix) or ("", ""))
        return cls(source, target, Direction(prefix=prefix))

    def between(self, source: str | None, target: str | None) -> Direction:
        if source == AUTO and self.told_by == "languages":
            raise UserError("this model cannot detect a language; give the source's code")
        source = _matched(None if source == AUTO else source, self.sources, "from")
        target = _matched(target, self.targets, "into")
        if self.told_by == "prefix" and target:
            return Direction(prefix=f"translate {NAMES[T5_SOURCE]} to {NAMES[target]}:")
        if self.told_by == "languages":
            usual_source, usual_target = self.usual.languages
            if not (source or usual_source) or not (target or usual_target):
                raise UserError("this model has many languages; give the source and the target")
            return self.usual._replace(languages=(source or usual_source, target or usual_target))
        return self.usual

    def example(self) -> Direction:
        return self.between(next(iter(self.sources), None), next(iter(self.targets), None))


def _if_known(name: str) -> list[str]:
    """The code of a language. A column may have any name, and a Marian may be for a family such as `mul`."""
    code = _code(name)
    return [code] if code in CODES or re.fullmatch("[a-z]{2}", code) else []


def _code(name: str) -> str:
    """Without any region."""
    return re.sub(r"(?<=^[a-z]{2})[-_]\w+", "", language_of(name))


def _matched(asked: str | None, known: Sequence[str], side: str) -> str | None:
    """The model's own code, such as `deu_Latn` for `de`. A script or a region is dropped only if it has no choice."""
    if not asked or not known or asked in known:
        return asked or None
    alike = [code for code in known if _code(code) == _code(asked)]
    if len(alike) == 1 or (alike and asked == _code(asked)):
        return alike[0]
    raise UserError(f"this model does not translate {side} {quoted(asked)}; it has {listed(alike or known, 8)}")
