"""From sentence pairs to a job: hold some out, find a vocabulary, tokenise, store and pack."""

import dataclasses
from collections.abc import Iterable
from functools import partial

from tfm.data.datasets.bitext import PairRows, survey_pairs
from tfm.data.datasets.noise import Noise
from tfm.data.datasets.shortlist import Shortlist
from tfm.data.readers.pairs import Pair, languages_of
from tfm.data.segments import are_sentence_pairs
from tfm.data.tokenizers.kinds import ForTranslators
from tfm.data.tokenizers.sentence_piece import SentencePiece
from tfm.interop import ctranslate2
from tfm.interop.limits import warn_if_not_exportable
from tfm.models.seq2seq import Seq2Seq
from tfm.runs.jobs import Job
from tfm.runs.request import Request
from tfm.runs.setup import Setup
from tfm.runtime.console import counted, say
from tfm.runtime.hardware import default_precision
from tfm.runtime.paths import Path
from tfm.tasks.translate.limits import Limits, stored_limits
from tfm.tasks.translate.model import Translator, prefix_ids
from tfm.tasks.translate.presets import PRESETS, published
from tfm.tasks.translate.spelling import warn_of_unwritable
from tfm.tasks.translate.task import METRICS, TranslationTask

# A line is split when it is longer than every training source, and than this many tokens.
NEVER_SPLIT = 32


def prepare(pairs: Iterable[Pair], valid_pairs: Iterable[Pair] | None, request: Request) -> Job[TranslationTask]:
    request = _with_suited_word_dropout(request)
    setup = Setup("translate", request, PRESETS, METRICS, published(request.start and request.start.module.config))
    warn_if_not_exportable(ctranslate2.obstacles(setup.model, request.overrides), "CTranslate2")
    corpus = survey_pairs(pairs, setup.options.valid_size, valid_pairs is None, setup.cache)
    noise = Noise(corpus, setup.cache)
    if setup.options.clean:
        corpus = survey_pairs(noise.cleaned(), setup.options.valid_size, valid_pairs is None)
    valid = corpus if valid_pairs is None else survey_pairs(valid_pairs, setup.options.valid_size)
    texts = (text for pair in corpus for text in pair)
    tokenizer = setup.tokenizer(
        ForTranslators, [corpus.digest, corpus.held_out_below], partial(SentencePiece.train, texts)
    )
    settings = setup.settings(tokenizer, corpus.digest, valid.digest)

    max_length = setup.model.max_length
    prefix = _prefix(setup)
    opening = prefix_ids(tokenizer, prefix, max_length)
    rows = PairRows(corpus, tokenizer, max_length, setup.cache, bool(setup.weights), opening)
    sample = dataclasses.replace(survey_pairs(valid.sample, len(valid.sample)), name="the validation data")
    valid_rows = PairRows(sample, tokenizer, max_length, setup.cache, prefix=opening)
    noise.report(setup.options.clean)
    rows.report("training", corpus.empty)
    if rows.statistics["unknown"]:
        warn_of_unwritable(pairs, tokenizer)
    if valid_pairs is None:
        say(f"held out {counted(len(valid.sample), 'source sentence')}, with every pair that repeats one")
    valid_rows.report("validation", 0 if valid_pairs is None else valid.empty)

    longest = max(
        rows.statistics["longest"][0],
        2 * len(opening),  # the least that `prefix_ids` takes
        setup.start._limits.longest_source if setup.start else min(NEVER_SPLIT, max_length),
    )
    ratio = rows.tokens / len(rows.sources.values)
    limits = Limits(longest, ratio, prefix, are_sentence_pairs(corpus.sample), languages_of(pairs))
    if setup.earlier:
        limits = stored_limits(setup.run)
    settings["limits"] = limits._asdict()
    plain = Seq2Seq(setup.model, default_precision(training=False), **request.overrides)
    translator = Translator(plain, None, tokenizer, limits, setup.run.folder, setup.preset)
    module = Seq2Seq(**setup.module_arguments(rows.row_tokens))
    task = TranslationTask(module, setup.options, rows, valid_rows, valid.sample, translator)

    def save_files(folder: Path) -> None:
        for name in ForTranslators.files:  # a run that died before its first checkpoint may have left another kind
            (folder / name).unlink(missing_ok=True)
        tokenizer.save(folder)
        Shortlist.of_pairs(rows.sources, rows.targets, setup.model.vocab_size).save(folder)
        for name, lines in zip(("source", "target"), zip(*valid.sample, strict=True), strict=True):
            (folder / f"valid.{name}").write_bytes("".join(line.replace("\n", " ") + "\n" for line in lines).encode())

    mixture = setup.mixture(rows.statistics["first_rows"])
    return Job(setup, task, settings, setup.first_params(task.init), save_files, mixture)


def _with_suited_word_dropout(request: Request) -> Request:
    """None by default under --dropout 0, or for a model to start from, which may never have read <unk>."""
    if request.takes_defaults and (request.start or request.options.get("dropout") == 0):
        return request.with_defaults(word_dropout=0.0)
    return request


def _prefix(setup: Setup) -> str:
    """The flag's, or else that of the run or of the model to start from."""
    if setup.options.prefix is not None:
        return setup.options.prefix
    if setup.earlier:
        return Limits(**setup.earlier["limits"]).prefix or ""
    if setup.start and setup.start._limits.prefix is None:
        say(
            "--init was told its tasks by a prefix, and learns sooner with one: --prefix 'translate English to German:'"
        )
    return (setup.start and setup.start._limits.prefix) or ""
