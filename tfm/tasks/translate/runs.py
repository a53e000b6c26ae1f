"""Makes a translation run folder, and opens one."""

import dataclasses
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tfm.config import flag, refuse_unknown
from tfm.console import counted, say
from tfm.data.demo import demo_pairs
from tfm.data.pairs import Pair, PairsInMemory, open_pairs
from tfm.data.parallel import Corpus, PairRows, survey
from tfm.data.store import cached
from tfm.data.text import PathLike
from tfm.data.tokenizer import Tokenizer
from tfm.errors import UserError
from tfm.hardware import Precision, default_precision, keep_freed_memory
from tfm.layers.attention import Attend
from tfm.layers.block import Block
from tfm.layers.fast_attention import training_attention
from tfm.models.seq2seq import Seq2Seq, Seq2SeqConfig
from tfm.tasks.translate.presets import PRESETS, Preset, TranslationConfig
from tfm.tasks.translate.searcher import Limits
from tfm.tasks.translate.task import METRICS, TranslationTask, init_params
from tfm.tasks.translate.translator import Translator
from tfm.training.config import TrainingConfig
from tfm.training.loop import Trainer
from tfm.training.run import Run, Settings, digest_params, name_parts, require_parts
from tfm.training.task import Params

Pairs = PathLike | Iterable[Sequence[str]]


def train(
    source: PathLike | None = None,
    target: PathLike | None = None,
    *,
    pairs: Pairs | None = None,
    columns: Sequence[int | str] | None = None,
    valid_source: PathLike | None = None,
    valid_target: PathLike | None = None,
    valid_pairs: Pairs | None = None,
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
    corpora = open_corpora(source, target, pairs, columns, valid_source, valid_target, valid_pairs)
    parts = _own_parts(attend, block)
    job = prepare(*corpora, out or tempfile.mkdtemp(prefix="tfm-"), preset, init, tokenizer, cache, parts, options)
    job.fit(started)
    return open_translator(job.run, "best", None, parts)


def load(
    model: PathLike,
    *,
    checkpoint: Literal["best", "latest"] = "best",
    dtype: Precision | None = None,
    attend: Attend | None = None,
    block: type[Block] | None = None,
) -> Translator:
    """Opens a run folder. A run that was trained with its own `attend` or `block` needs them again."""
    if checkpoint not in ("best", "latest") or dtype not in (None, "float32", "bfloat16"):
        raise UserError("checkpoint must be best or latest, and dtype float32 or bfloat16")
    return open_translator(Run(model), checkpoint, dtype, _own_parts(attend, block))


def open_translator(
    run: Run, checkpoint: Literal["best", "latest"], dtype: Precision | None, parts: Mapping[str, Any]
) -> Translator:
    settings = run.settings()
    require_parts(run.folder, settings["parts"], parts)
    module = Seq2Seq(Seq2SeqConfig(**settings["model"]), dtype or default_precision(training=False), **parts)
    params = run.params(partial(init_params, module), checkpoint)
    tokenizer = Tokenizer.load(run.folder)
    if tokenizer.digest != settings["inputs"]["tokenizer"]:
        raise UserError(f"the tokenizer in {run.folder} is not the one that the model was trained with; put it back")
    return Translator(module, params, tokenizer, Limits(**settings["limits"]), run.folder)


def open_corpora(
    source: PathLike | None,
    target: PathLike | None,
    pairs: Pairs | None,
    columns: Sequence[int | str] | None,
    valid_source: PathLike | None,
    valid_target: PathLike | None,
    valid_pairs: Pairs | None,
) -> tuple[Iterable[Pair], Iterable[Pair] | None]:
    if columns and pairs is None and valid_pairs is None:
        raise UserError("--columns picks from a file of pairs; give --pairs too")
    training = open_pairs(source, target, pairs, columns)
    if training is None:
        training = demo_pairs()
        say("no data given: using the demo corpus, English to Chinese (Tatoeba contributors, CC BY 2.0)")
    return training, open_pairs(valid_source, valid_target, valid_pairs, columns, prefix="--valid-")


@dataclasses.dataclass(frozen=True)
class Job:
    """A run whose data is ready. Nothing but its cache has been written yet."""

    run: Run
    task: TranslationTask
    training: TrainingConfig
    settings: Settings
    params: Params | None

    def fit(self, started: float) -> None:
        if not self.run.checkpoints.steps():
            self.run.write_settings(self.settings)
            self.task.translator.tokenizer.save(self.run.folder)
            for name, lines in zip(("source", "target"), zip(*self.task.valid_pairs, strict=True), strict=True):
                text = "".join(line.replace("\n", " ") + "\n" for line in lines)
                (self.run.folder / f"valid.{name}").write_bytes(text.encode())
        Trainer(self.task, self.training, self.run, started).fit(self.settings, self.params)


def prepare(
    pairs: Iterable[Pair],
    valid_pairs: Iterable[Pair] | None,
    out: PathLike,
    preset: str | None = None,
    init: PathLike | None = None,
    tokenizer_path: PathLike | None = None,
    cache_path: PathLike | None = None,
    parts: Mapping[str, Any] = {},
    options: Mapping[str, Any] = {},
) -> Job:
    keep_freed_memory()
    run = Run(out)
    cache = Path(cache_path or run.cache)
    earlier = run.earlier_settings(cache)
    if earlier:
        require_parts(run.folder, earlier["parts"], parts)
    if init is not None and tokenizer_path is not None:
        raise UserError("--init brings its own vocabulary; leave out --tokenizer")
    start = None if init is None else open_translator(Run(init), "best", None, parts)
    preset = preset or ("tiny" if init is None else Run(init).settings()["preset"])
    model, training, translation = _configs(preset, options, start)

    corpus = survey(pairs, translation.valid_size, hold_out=valid_pairs is None)
    valid = corpus if valid_pairs is None else survey(valid_pairs, translation.valid_size)
    asked_size = model.vocab_size
    if start:
        tokenizer = start.tokenizer
    elif tokenizer_path is not None:
        tokenizer = Tokenizer.load(tokenizer_path)
        if options.get("vocab_size", len(tokenizer)) != len(tokenizer):
            raise UserError(f"--tokenizer has {len(tokenizer)} pieces, not {asked_size}; leave out --vocab-size")
    elif earlier:
        tokenizer = Tokenizer.load(run.folder)
    else:
        tokenizer = _train_tokenizer(corpus, asked_size, "vocab_size" not in options, cache)
    model = dataclasses.replace(model, vocab_size=len(tokenizer))

    settings: Settings = {
        "task": "translate",
        "preset": preset,
        "model": dataclasses.asdict(model),
        "training": dataclasses.asdict(training),
        "options": dataclasses.asdict(translation) | {"vocab_size": asked_size},
        "parts": name_parts(parts),
        "inputs": {
            "training data": corpus.digest,
            "validation data": valid.digest,
            "tokenizer": tokenizer.digest,
            "--init": start and digest_params(start.params),
        },
    }
    if earlier:
        run.require_same(earlier, settings)

    rows = PairRows(corpus, tokenizer, model.max_length, cache)
    rows.report("training", corpus.empty)
    sample = dataclasses.replace(survey(PairsInMemory(valid.sample), len(valid.sample)), name="the validation data")
    valid_rows = PairRows(sample, tokenizer, model.max_length, cache)
    if valid_pairs is None:
        say(f"held out {counted(len(valid.sample), 'source sentence')}, with every pair that repeats one")
    valid_rows.report("validation", 0 if valid_pairs is None else valid.empty)

    longest = max(rows.facts["longest"][0], start._limits.longest_source if start else 0, min(32, model.max_length))
    limits = Limits(longest, rows.tokens / len(rows.sources.values))
    settings["limits"] = limits._asdict()
    module = Seq2Seq(model, training.dtype or "float32", **{"attend": training_attention(), **parts})
    translator = Translator(
        Seq2Seq(model, default_precision(training=False), **parts), None, tokenizer, limits, run.folder
    )
    task = TranslationTask(module, translation.label_smoothing, rows, valid_rows, valid.sample, translator)
    return Job(run, task, training, settings, start.params if start else None)


def _configs(preset: str, options: Mapping[str, Any], start: Translator | None) -> Preset:
    if preset not in PRESETS:
        raise UserError(f"--preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    refuse_unknown(options, Seq2SeqConfig, TrainingConfig, TranslationConfig)
    model, training, translation = PRESETS[preset]
    if start:
        model = start.module.config
        for name in model.names():
            if name != "dropout" and options.get(name, getattr(model, name)) != getattr(model, name):
                raise UserError(f"--init has {flag(name)} {getattr(model, name)}, not {options[name]}; leave it out")
    training = training.updated(options)
    if training.best_metric not in METRICS:
        raise UserError(f"--best-metric must be one of {', '.join(METRICS)}, not {training.best_metric!r}")
    training = dataclasses.replace(training, dtype=training.dtype or default_precision(training=True))
    return Preset(model.updated(options), training, translation.updated(options))


def _train_tokenizer(corpus: Corpus, size: int, may_grow: bool, cache: Path) -> Tokenizer:
    def build(folder: Path) -> None:
        Tokenizer.train((text for pair in corpus for text in pair), size, may_grow).save(folder)

    return Tokenizer.load(cached(cache, "vocabulary", [corpus.digest, corpus.held_out_below, size, may_grow], build))


def _own_parts(attend: Attend | None, block: type[Block] | None) -> dict[str, Any]:
    given = {"attend": attend, "block": block}
    return {kind: part for kind, part in given.items() if part not in (None, getattr(Seq2Seq, kind))}
