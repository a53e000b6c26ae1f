"""Makes a translation run folder."""

import dataclasses
import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from tfm.data.datasets.bitext import PairRows, survey
from tfm.data.readers.demo import demo_pairs
from tfm.data.readers.pairs import Pair, open_pairs
from tfm.data.readers.tfds import TfdsPairs, open_tfds
from tfm.data.tokenizers.sentence_piece import SentencePiece
from tfm.errors import UserError
from tfm.interop import ctranslate2
from tfm.interop.limits import warn_if_held
from tfm.layers.attention import Attend
from tfm.layers.block import Block
from tfm.models.seq2seq import Seq2Seq
from tfm.runtime.console import counted, say
from tfm.runtime.hardware import default_precision
from tfm.runtime.paths import Path, PathLike
from tfm.tasks.jobs import Job, Request, Setup
from tfm.tasks.launch import launch
from tfm.tasks.parts import own_parts
from tfm.tasks.translate.presets import PRESETS
from tfm.tasks.translate.searcher import Limits
from tfm.tasks.translate.task import METRICS, TranslationTask
from tfm.tasks.translate.translator import TASK, Translator, open_translator
from tfm.training.run import Run

Pairs = PathLike | Iterable[Sequence[str]]
# A line is split when it is longer than every training source, and than this many tokens.
NEVER_SPLIT = 32


def train(
    source: PathLike | None = None,
    target: PathLike | None = None,
    *,
    pairs: Pairs | None = None,
    columns: Sequence[int | str] | None = None,
    valid_source: PathLike | None = None,
    valid_target: PathLike | None = None,
    valid_pairs: Pairs | None = None,
    tfds: str | None = None,
    languages: Sequence[str] | None = None,
    out: PathLike | None = None,
    preset: str | None = None,
    init: PathLike | None = None,
    tokenizer: PathLike | None = None,
    cache: PathLike | None = None,
    attend: Attend | None = None,
    block: type[Block] | None = None,
    **options: Any,
) -> Translator:
    """Trains a translator, and returns it with its best weights. The arguments are the flags of `tfm train`.

    `pairs` may also be pairs of strings. With no `out`, the run starts fresh in a new temporary folder. `attend` and
    `block` take the place of the stock attention function and block.
    """
    started = time.monotonic()
    request = Request(out, preset, init, tokenizer, cache, options, own_parts(attend, block))
    data = source, target, pairs, columns, valid_source, valid_target, valid_pairs, tfds, languages
    return open_translator(launch(lambda asked: prepare(*open_corpora(*data), asked), request, started), request.parts)


def open_corpora(
    source: PathLike | None,
    target: PathLike | None,
    pairs: Pairs | None,
    columns: Sequence[int | str] | None,
    valid_source: PathLike | None,
    valid_target: PathLike | None,
    valid_pairs: Pairs | None,
    tfds: str | None,
    languages: Sequence[str] | None,
) -> tuple[Iterable[Pair], Iterable[Pair] | None]:
    if columns and pairs is None and valid_pairs is None:
        raise UserError("--columns picks from a file of pairs; give --pairs too")
    training, valid = open_pairs(source, target, pairs, columns), None
    if (tfds and training is not None) or (languages and not tfds):
        raise UserError("--tfds and --languages go together, in place of --pairs, --source and --target")
    if tfds:
        training, valid = open_tfds(tfds, languages or ())
    if training is None:
        training = demo_pairs()
        say("no data given: using the demo corpus, English to Chinese (Tatoeba contributors, CC BY 2.0)")
    given = open_pairs(valid_source, valid_target, valid_pairs, columns, prefix="--valid-")
    return training, valid if given is None else given


def prepare(pairs: Iterable[Pair], valid_pairs: Iterable[Pair] | None, request: Request) -> Job[TranslationTask]:
    start = None if request.init is None else open_translator(Run(request.init), request.parts)
    setup = Setup(TASK, request, PRESETS, METRICS, start)
    warn_if_held(ctranslate2.obstacles(setup.model, list(request.parts)), "CTranslate2")
    corpus = survey(pairs, setup.options.valid_size, valid_pairs is None, setup.cache)
    valid = corpus if valid_pairs is None else survey(valid_pairs, setup.options.valid_size)
    texts = (text for pair in corpus for text in pair)
    tokenizer = setup.tokenizer(
        SentencePiece, [corpus.digest, corpus.held_out_below], partial(SentencePiece.train, texts)
    )
    settings = setup.settings(tokenizer, corpus.digest, valid.digest)

    max_length = setup.model.max_length
    rows = PairRows(corpus, tokenizer, max_length, setup.cache)
    sample = dataclasses.replace(survey(valid.sample, len(valid.sample)), name="the validation data")
    valid_rows = PairRows(sample, tokenizer, max_length, setup.cache)
    rows.report("training", corpus.empty)
    if valid_pairs is None:
        say(f"held out {counted(len(valid.sample), 'source sentence')}, with every pair that repeats one")
    valid_rows.report("validation", 0 if valid_pairs is None else valid.empty)

    longest = max(
        rows.statistics["longest"][0], start._limits.longest_source if start else min(NEVER_SPLIT, max_length)
    )
    limits = Limits(longest, rows.tokens / len(rows.sources.values))
    settings["limits"] = limits._asdict()
    if isinstance(pairs, TfdsPairs):
        settings["languages"] = pairs.fields
    decoder = Seq2Seq(setup.model, default_precision(training=False), **request.parts)
    translator = Translator(decoder, None, tokenizer, limits, setup.run.folder, setup.preset)
    module = Seq2Seq(**setup.module_arguments(rows.row_tokens))
    task = TranslationTask(module, setup.options.label_smoothing, rows, valid_rows, valid.sample, translator)

    def save_files(folder: Path) -> None:
        tokenizer.save(folder)
        for name, lines in zip(("source", "target"), zip(*valid.sample, strict=True), strict=True):
            (folder / f"valid.{name}").write_bytes("".join(line.replace("\n", " ") + "\n" for line in lines).encode())

    return Job(setup, task, settings, start.params if start else None, save_files)
