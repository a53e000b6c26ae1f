"""What all kinds of pretraining do with raw text: hold some out, find a vocabulary, and store the tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from tfm.config import Config, flag, option
from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.passages import Text, survey
from tfm.data.readers.documents import Paragraphs, Prose
from tfm.data.tokenizers.lexicon import Lexicon, needs_segmenter
from tfm.errors import UserError
from tfm.runs.folder import Settings
from tfm.runs.setup import Setup
from tfm.runtime.console import say
from tfm.runtime.paths import Path

SAMPLE_PASSAGES = 200


@dataclass(frozen=True, kw_only=True)
class WordsConfig(Config):
    lowercase: bool = option(True, "Fold letter case.")
    min_count: int = option(5, "A word that is rarer than this is not in the vocabulary.", least=1)
    segment: bool | None = option(None, "Find Chinese words with jieba; if not set, when they have no spaces between.")
    valid_size: int = option(256, "The most rows to validate on.", least=1)


def surveyed(setup: Setup, paragraphs: Paragraphs, cache: Path | None = None) -> Text:
    """As this run reads its text."""
    if isinstance(paragraphs, Prose) and not _facts(setup).get("unwraps"):
        paragraphs = paragraphs.line_by_line()
    return survey(paragraphs, cache)


def _facts(setup: Setup) -> dict[str, bool]:
    """How the text is read and parted. A run that has not stored one of these goes on without it."""
    return setup.earlier.get("facts", {}) if setup.earlier else {"unwraps": True, "drops_repeats": True}


def corpora(
    setup: Setup,
    kind: Any,
    text: Text,
    valid_paragraphs: Paragraphs | None,
    train: Callable[..., Any],
    length: int,
    settled: tuple[str, ...] = (),
    tolerated: float = 0.05,
    exact: bool = True,
) -> tuple[Any, Settings, Corpus, Corpus]:
    """The tokenizer, the run's settings, and the tokens to train on and to validate on.

    `train(text, size, may_grow)` makes a tokenizer of that `kind`, which `settled` options decide for good. `length` is
    the most tokens that the model will take, and `tolerated` the share of unknown ones that is no cause for a warning.
    Unless `exact`, the model does not see what stands between sentences.
    """
    if valid_paragraphs is None:
        text, valid_text = text.split(setup.cache, _facts(setup).get("drops_repeats", False))
    else:
        valid_text = surveyed(setup, valid_paragraphs)
    if not text.stride or not _facts(setup).get("drops_repeats"):
        text.warn_of_overlap(valid_text, setup.cache)
    key = [*text.key, *(getattr(setup.options, name) for name in settled)]
    tokenizer = setup.tokenizer(kind, key, partial(train, text))
    for name in settled:
        asked, found = setup.request.options.get(name), getattr(tokenizer, name, None)
        if None not in (asked, found) and asked != found:
            made_with = flag(name if found else f"no_{name}")
            raise UserError(f"the vocabulary was made with {made_with} already; leave that out")
    settings = setup.settings(tokenizer, *(part.exact_digest if exact else part.digest for part in (text, valid_text)))
    settings["facts"] = _facts(setup)
    settings["limits"] = (
        setup.earlier["limits"] if setup.earlier else {"length": max(length, setup.start._length if setup.start else 0)}
    )
    if length < settings["limits"]["length"] and "length" in setup.request.options and setup.start:
        say(f"the rows have {length:,} tokens, and the result takes {settings['limits']['length']:,}, as --init does")
    corpus, valid = (Corpus(part, tokenizer, setup.cache) for part in (text, valid_text))
    corpus.report("training", tolerated)
    valid.report("validation" if valid_paragraphs else "held out", tolerated)
    return tokenizer, settings, corpus, valid


def word_corpora(
    setup: Setup, kind: type[Lexicon], paragraphs: Paragraphs, valid_paragraphs: Paragraphs | None, length: int
) -> tuple[Any, Settings, Corpus, Corpus]:
    options = setup.options
    if setup.request.overrides:
        raise UserError(f"{setup.task} has no attention or blocks to replace; leave out attend and block")

    if "min_count" in setup.request.options and (setup.start or setup.request.tokenizer is not None):
        raise UserError("--min-count shapes a new vocabulary, and this run is given one; leave it out")

    def train(text: Text, size: int, _: bool) -> Lexicon:
        segment = options.segment
        if segment is None:
            sample = islice(text, 0, None, text.passages // SAMPLE_PASSAGES + 1)
            if segment := needs_segmenter(" ".join(" ".join(passage.sentences) for passage in sample)):
                say("this Chinese text has no spaces between its words, so jieba finds them")
        texts = (" ".join(passage.sentences) for passage in text)
        return kind.train(texts, options.lowercase, segment, options.min_count, size)

    text, settled = surveyed(setup, paragraphs, setup.cache), ("lowercase", "segment", "min_count")
    return corpora(setup, kind, text, valid_paragraphs, train, length, settled, tolerated=0.4)
