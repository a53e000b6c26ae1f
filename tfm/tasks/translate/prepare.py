"""From sentence pairs to a job: hold some out, find a vocabulary, tokenise, store and pack."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any

from tfm.data.datasets.bitext import PairRows, survey_pairs, warn_of_overlap
from tfm.data.datasets.noise import Noise
from tfm.data.datasets.shortlist import Shortlist
from tfm.data.readers.pairs import Pair, languages_of, located
from tfm.data.segments import are_sentence_pairs
from tfm.data.tokenizers.kinds import ForTranslators
from tfm.data.tokenizers.multilingual import Multilingual, require_multilingual
from tfm.data.tokenizers.protocol import UNKNOWN_MARK, TranslatorTokenizer
from tfm.data.tokenizers.sentence_piece import SentencePiece
from tfm.interop import ctranslate2
from tfm.interop.limits import warn_if_not_exportable
from tfm.models.seq2seq import Seq2Seq
from tfm.runs.budget_rule import Workload
from tfm.runs.jobs import Job
from tfm.runs.resolver import Resolver
from tfm.runs.spec import Inputs, Recipe
from tfm.runtime.console import counted, listed, quoted, say, warn
from tfm.runtime.hardware import default_precision
from tfm.runtime.paths import Path
from tfm.tasks.translate.limits import Limits
from tfm.tasks.translate.presets import PRESETS, published
from tfm.tasks.translate.searcher import Searcher
from tfm.tasks.translate.segmenting import Segmenter, prefix_ids
from tfm.tasks.translate.task import METRICS, TranslationTask
from tfm.training.step import steps_per_epoch

# A line is split when it is longer than every training source, and than this many tokens.
NEVER_SPLIT = 32
# A teacher words a thing in fewer ways than people do, so only pieces in this share of its translations are common.
STUDENTS_COMMON_SHARE = 1 / 200
SHOWN = 30  # characters


def prepare(resolver: Resolver) -> Job[TranslationTask]:
    pairs, valid_pairs = resolver.data
    return translation_job(resolver, recipe_of(resolver), pairs, valid_pairs, languages_of(pairs))


def translation_job(
    resolver: Resolver,
    recipe: Recipe,
    pairs: Iterable[Pair],
    valid_pairs: Iterable[Pair] | None,
    languages: Sequence[str] | None,
) -> Job[TranslationTask]:
    overrides = resolver.command.overrides
    options, max_length, holds_out = recipe.options, recipe.model.max_length, valid_pairs is None
    warn_if_not_exportable(ctranslate2.obstacles(recipe.model, overrides), "CTranslate2")

    corpus = survey_pairs(pairs, options.valid_size, holds_out, resolver.cache)
    noise = Noise(corpus, resolver.cache)
    if options.clean:
        corpus = survey_pairs(noise.cleaned(), options.valid_size, holds_out)
    valid = corpus if valid_pairs is None else survey_pairs(valid_pairs, options.valid_size)
    train_vocabulary = partial(
        SentencePiece.train, (text for pair in corpus for text in pair), marks=bool(options.copying)
    )
    key = [corpus.digest, corpus.held_out_below, "with markup", bool(options.copying)]
    tokenizer = resolver.tokenizer(recipe, ForTranslators, key, train_vocabulary)
    are_teachers = resolver.teacher and not isinstance(tokenizer, Multilingual)
    if (options.source_language or options.target_language) and not are_teachers:
        tokenizer = require_multilingual(tokenizer).speaking(options.source_language, options.target_language)
    prefix = _prefix(resolver, options.prefix)
    opening = prefix_ids(tokenizer, prefix, max_length)

    # Tokenising is slow, so it waits until a resume has been compared with its run.
    stored_rows = cache(
        partial(
            PairRows, corpus, tokenizer, max_length, resolver.cache, bool(resolver.weights), opening, options.copying
        )
    )

    def limits() -> Limits:
        rows, sentences = stored_rows(), are_sentence_pairs(corpus.sample)
        least = resolver.start.limits.longest_source if resolver.start else min(NEVER_SPLIT, max_length)
        longest = max(rows.statistics["longest"][0], 2 * len(opening), least)  # a prefix may take half
        return Limits(longest, rows.tokens / len(rows.sources.values), prefix, sentences, languages)

    def workload() -> Workload:
        return Workload(steps_per_epoch(stored_rows(), recipe.training.batch_tokens), stacks=2)

    recipe = resolver.for_budget(recipe, workload)
    spec = resolver.spec(recipe, Inputs(corpus.digest, valid.digest), tokenizer, limits=limits)
    rows = stored_rows()
    sample = dataclasses.replace(survey_pairs(valid.sample, len(valid.sample)), name="the validation data")
    valid_rows = PairRows(sample, tokenizer, max_length, resolver.cache, prefix=opening)
    noise.report(options.clean)
    rows.report("training", corpus.empty)
    if rows.statistics["unknown"]:
        warn_of_unwritable(pairs, tokenizer)
    if holds_out:
        say(f"held out {counted(len(valid.sample), 'source sentence')}, with every pair that repeats one")
    else:
        warn_of_overlap(corpus, valid, resolver.cache)
    valid_rows.report("validation", 0 if holds_out else valid.empty)

    module, kernels = resolver.module(Seq2Seq, spec, rows.row_tokens)
    searcher = Searcher(Seq2Seq(spec.model, default_precision(training=False), **overrides), tokenizer, spec.limits)
    task = TranslationTask(
        module, spec.options, rows, valid_rows, valid.sample, Segmenter(tokenizer, spec.limits), searcher
    )
    mixture = resolver.mixture(rows.statistics["first_rows"])
    save_files = partial(_save_files, task, STUDENTS_COMMON_SHARE if resolver.teacher else 0)
    return Job(spec, task, resolver.first_params(spec, task.init), save_files, kernels, mixture)


def recipe_of(resolver: Resolver) -> Recipe:
    """With no word dropout under --dropout 0, or for a model to start from, which may never have read <unk>."""
    start = resolver.start
    defaults = {"word_dropout": 0.0} if start or resolver.given.get("dropout") == 0 else {}
    return resolver.recipe(PRESETS, METRICS, published=published(start and start.module.config), defaults=defaults)


def _prefix(resolver: Resolver, given: str | None) -> str:
    """The flag's, or else that of the run or of the model to start from."""
    if given is not None:
        return given
    earlier = resolver.resumed or resolver.start
    if earlier and earlier.limits.prefix is None:
        say(
            "--init was told its tasks by a prefix, and learns sooner with one: --prefix 'translate English to German:'"
        )
    return (earlier and earlier.limits.prefix) or ""


def _save_files(task: TranslationTask, common_share: float, folder: Path) -> None:
    for name in ForTranslators.files:  # a run that died before its first checkpoint may have left another kind
        (folder / name).unlink(missing_ok=True)
    tokenizer: Any = task.segmenter.tokenizer
    tokenizer.save(folder)
    Shortlist.of_pairs(task.train.sources, task.train.targets, task.module.config.vocab_size, common_share).save(folder)
    for name, lines in zip(("source", "target"), zip(*task.valid_pairs, strict=True), strict=True):
        (folder / f"valid.{name}").write_bytes("".join(line.replace("\n", " ") + "\n" for line in lines).encode())


def warn_of_unwritable(pairs: Iterable[Pair], tokenizer: TranslatorTokenizer) -> None:
    unknown_ids = set(tokenizer.ids_of("unknown"))

    @cache
    def is_unwritable(character: str) -> bool:
        return not unknown_ids.isdisjoint(*tokenizer.encode_targets([character]))

    counts: Counter[str] = Counter()
    first, affected = None, 0
    for file, line, (_, target) in located(pairs):
        if lacking := sorted(filter(is_unwritable, set(target))):
            counts.update(lacking)
            first = first or f"{file}, line {line}, {quoted(target)}"
            affected += 1
    if first:
        characters = listed([character for character, _ in counts.most_common()], SHOWN)
        warn(
            f"this model's vocabulary cannot write {characters}, so it will learn {UNKNOWN_MARK} in their place "
            f"({counted(affected, 'target')} in all); the first is of {first}"
        )
