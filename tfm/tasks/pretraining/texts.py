"""What all kinds of pretraining do with raw text: hold some out, find a vocabulary, and store the tokens."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

from tfm.config import flag
from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.passages import Text, survey
from tfm.data.readers.documents import Paragraphs, Prose
from tfm.data.tokenizers.lexicon import Lexicon, needs_segmenter
from tfm.errors import UserError
from tfm.runs.budget_rule import Workload
from tfm.runs.resolver import Resolver
from tfm.runs.spec import Inputs, Recipe, RunSpec, TextLimits
from tfm.runtime.console import say
from tfm.runtime.paths import Path

SAMPLE_PASSAGES = 200
FACTS = {"unwraps": True, "drops_repeats": True}  # of a new run


class Surveyed(NamedTuple):
    """The text of a command, as this run reads it."""

    text: Text
    valid: Paragraphs | None
    facts: Mapping[str, bool]  # how the text is read and parted. A run that has not stored one goes on without it


class Corpora(NamedTuple):
    spec: RunSpec
    tokenizer: Any
    train: Corpus
    valid: Corpus


def surveyed(resolver: Resolver) -> Surveyed:
    paragraphs, valid = resolver.data
    facts = resolver.resumed.facts if resolver.resumed else FACTS
    return Surveyed(_survey(paragraphs, facts, resolver.cache), valid, facts)


def tokenised(
    resolver: Resolver,
    recipe: Recipe,
    given: Surveyed,
    kind: Any,
    train: Callable[..., Any],
    length: int,
    settled: tuple[str, ...] = (),
    tolerated: float = 0.05,
    exact: bool = True,
) -> Corpora:
    """Settles the run's spec, and stores the tokens to train on and to validate on.

    `train(text, size, may_grow)` makes a tokenizer of that `kind`, which `settled` options decide for good. `length` is
    the most tokens that the model will take, and `tolerated` the share of unknown ones that is no cause for a warning.
    Unless `exact`, the model does not see what stands between sentences.
    """
    text, drops_repeats = given.text, given.facts.get("drops_repeats", False)
    if given.valid is None:
        text, valid_text = text.split(resolver.cache, drops_repeats)
    else:
        valid_text = _survey(given.valid, given.facts)
    if not text.stride or not drops_repeats:
        text.warn_of_overlap(valid_text, resolver.cache)

    key = [*text.key, *(getattr(recipe.options, name) for name in settled)]
    tokenizer = resolver.tokenizer(recipe, kind, key, partial(train, text))
    for name in settled:
        asked, found = resolver.given.get(name), getattr(tokenizer, name, None)
        if None not in (asked, found) and asked != found:
            made_with = flag(name if found else f"no_{name}")
            raise UserError(f"the vocabulary was made with {made_with} already; leave that out")

    # Tokenising is slow, so it waits until a resume has been compared with its run.
    stored = cache(partial(Corpus, text, tokenizer, resolver.cache))

    def workload() -> Workload:
        steps = max(1, len(stored().tokens) / recipe.training.batch_tokens)
        return Workload(steps, predicted=getattr(recipe.options, "mask_rate", 1.0))

    recipe = resolver.for_budget(recipe, workload)
    inputs = Inputs(*(part.exact_digest if exact else part.digest for part in (text, valid_text)))
    spec = resolver.spec(recipe, inputs, tokenizer, limits=partial(_limits, resolver.start, length), facts=given.facts)
    corpus, valid = stored(), Corpus(valid_text, tokenizer, resolver.cache)
    corpus.report("training", tolerated)
    valid.report("validation" if given.valid else "held out", tolerated)
    return Corpora(spec, tokenizer, corpus, valid)


def word_corpora(resolver: Resolver, recipe: Recipe, kind: type[Lexicon], length: int) -> Corpora:
    options, command = recipe.options, resolver.command
    if command.overrides:
        raise UserError(f"{command.task} has no attention or blocks to replace; leave out attend and block")
    if "min_count" in resolver.given and (resolver.start or command.tokenizer is not None):
        raise UserError("--min-count shapes a new vocabulary, and this run is given one; leave it out")

    def train(text: Text, size: int, _: bool) -> Lexicon:
        segment = options.segment
        if segment is None:
            sample = islice(text, 0, None, text.passages // SAMPLE_PASSAGES + 1)
            if segment := needs_segmenter(" ".join(" ".join(passage.sentences) for passage in sample)):
                say("this Chinese text has no spaces between its words, so jieba finds them")
        texts = (" ".join(passage.sentences) for passage in text)
        return kind.train(texts, options.lowercase, segment, options.min_count, size)

    settled = "lowercase", "segment", "min_count"
    return tokenised(resolver, recipe, surveyed(resolver), kind, train, length, settled, tolerated=0.4)


def _survey(paragraphs: Paragraphs, facts: Mapping[str, bool], cache: Path | None = None) -> Text:
    if isinstance(paragraphs, Prose) and not facts.get("unwraps"):
        paragraphs = paragraphs.line_by_line()
    return survey(paragraphs, cache)


def _limits(start: Any, length: int) -> TextLimits:
    """Shorter rows leave a model the length that it had."""
    if start and length < start.length:
        say(f"the rows have {length:,} tokens, and the result takes {start.length:,}, as --init does")
        return start.network.limits
    return TextLimits(length)
