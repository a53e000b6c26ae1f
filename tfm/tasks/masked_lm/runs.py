"""Makes a BERT run folder."""

import time
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal

import jax

from tfm.console import counted, say, warn
from tfm.data.batches import evaluation_batches
from tfm.data.demo import demo_documents
from tfm.data.documents import Documents, Paths, Split
from tfm.data.masking import MaskedRows
from tfm.data.passages import Examples, survey
from tfm.data.tfds import open_tfds
from tfm.data.wordpiece import WordPiece
from tfm.errors import UserError
from tfm.interop import huggingface
from tfm.layers.attention import Attend
from tfm.layers.block import Block
from tfm.models.bert import HEADS, Bert, BertConfig, trained_heads
from tfm.models.heads import HEAD
from tfm.paths import PathLike
from tfm.tasks.backbones import MASKED_LM
from tfm.tasks.encoder import Encoder
from tfm.tasks.finetune.runs import open_model
from tfm.tasks.jobs import Job, Parts, Request, Setup, own_parts
from tfm.tasks.launch import launch
from tfm.tasks.masked_lm.presets import CLASSIC, PRESETS, PUBLISHED, PretrainingConfig
from tfm.tasks.masked_lm.task import METRICS, MaskedLMTask
from tfm.training.task import Params

Paragraphs = Iterable[tuple[int, str]]
# Chinese words average under two characters, and unspaced clauses far more than three.
LONGEST_MEAN_WORD = 3


def pretrain(
    kind: Literal["bert"],
    text: Paths | None = None,
    *,
    valid_text: Paths | None = None,
    documents: Split | None = None,
    tfds: str | None = None,
    out: PathLike | None = None,
    preset: str | None = None,
    classic: bool = False,
    init: PathLike | None = None,
    tokenizer: PathLike | None = None,
    cache: PathLike | None = None,
    attend: Attend | None = None,
    block: type[Block] | None = None,
    **options: Any,
) -> Encoder:
    """Pretrains a model, and returns it with its best weights. The arguments are the flags of `tfm pretrain`.

    `out`, `attend` and `block` work as in `tfm.train`.
    """
    started = time.monotonic()
    if kind != "bert":
        raise UserError(f"the first argument is the kind of model, which is 'bert', not {kind!r}")
    request = Request(out, preset, init, tokenizer, cache, options, own_parts(attend, block))
    run = launch(
        lambda asked: prepare(*open_texts(text, valid_text, documents, tfds), asked, classic), request, started
    )
    return open_encoder(run.folder, request.parts)


def open_encoder(model: PathLike, parts: Parts) -> Encoder:
    """Without any fine-tuned head."""
    encoder = open_model(model, parts)
    encoder.params["params"].pop(HEAD, None)
    return encoder


def open_texts(
    text: Paths | None, valid_text: Paths | None, split: Split | None, tfds: str | None
) -> tuple[Paragraphs, Paragraphs | None]:
    valid = None if valid_text is None else Documents(valid_text, split)
    if tfds:
        if text is not None:
            raise UserError("give either --text or --tfds")
        records, valid_records = open_tfds(tfds, None)
        return records, valid or valid_records
    if text is None:
        say("no text given: using the demo corpus, State of the Union addresses (public domain)")
    training = demo_documents() if text is None else Documents(text, split)
    if valid and (shared := {file.resolve() for file in valid.files} & {file.resolve() for file in training.files}):
        warn(f"{min(shared)} is in both --text and --valid-text, so validation scores will be too good")
    return training, valid


def prepare(
    paragraphs: Paragraphs, valid_paragraphs: Paragraphs | None, request: Request, classic: bool = False
) -> Job[MaskedLMTask]:
    request = request._replace(options={**(CLASSIC if classic else {}), **request.options})
    start = None if request.init is None else open_encoder(request.init, request.parts)
    presets = PRESETS | ({"published": PUBLISHED} if start else {})
    setup = Setup(MASKED_LM, _without_nsp_if_untyped(request, start), presets, METRICS, start)
    options = setup.options
    length = _row_length(setup.model, options)
    if setup.training.best_metric.startswith("nsp") and not options.nsp:
        raise UserError(f"--best-metric {setup.training.best_metric} cannot go with --no-nsp")

    text = survey(paragraphs, setup.cache)
    if options.nsp and text.documents < 2:
        raise UserError(
            f"{paragraphs} reads as one document, and NSP needs several; "
            "say where documents end with --documents, or train with --no-nsp"
        )
    text, valid_text = text.split() if valid_paragraphs is None else (text, survey(valid_paragraphs))
    train_vocabulary = partial(WordPiece.train, (" ".join(passage.sentences) for passage in text), options.lowercase)
    tokenizer = setup.tokenizer(WordPiece, [*text.key, options.lowercase], train_vocabulary)
    if request.options.get("lowercase", tokenizer.lowercase) != tokenizer.lowercase:
        raise UserError(
            f"the vocabulary is {'lower-' * tokenizer.lowercase}cased already; leave out the --lowercase flag"
        )
    settings = setup.settings(tokenizer, text.digest, valid_text.digest)
    settings["limits"] = {"length": max(length, start._length if start else 0)}

    examples, valid = (Examples(part, tokenizer, length, options.nsp, setup.cache) for part in (text, valid_text))
    _check_objectives(examples, options)
    examples.report("training")
    valid.report("validation" if valid_paragraphs else "held out")
    if obstacles := huggingface.obstacles(setup.model, list(request.parts)):
        warn(f"a model with {' and '.join(obstacles)} cannot be exported to transformers")

    rows = MaskedRows(examples, tokenizer, options.mask_rate, options.whole_word)
    valid_rows = MaskedRows(valid, tokenizer, most=options.valid_size)
    _check_validation(valid_rows, setup.training.best_metric)
    task = MaskedLMTask(Bert(**setup.module_arguments(length)), rows, valid_rows, options.nsp)
    params = _continued(start.params, task, setup.training.seed) if start else None
    return Job(setup, task, settings, params, tokenizer.save)


def _without_nsp_if_untyped(request: Request, start: Encoder | None) -> Request:
    """DistilBERT cannot tell text A from text B."""
    if start and start.module.config.types < 2 and "nsp" not in request.options:
        say("--init has no type embeddings, so it trains without NSP")
        return request._replace(options={**request.options, "nsp": False})
    return request


def _row_length(model: BertConfig, options: PretrainingConfig) -> int:
    length = options.length or model.max_length
    if not 8 <= length <= model.max_length:
        raise UserError(f"--length must be from 8 to --max-length {model.max_length}, not {length}")
    if options.nsp and model.types < 2:
        raise UserError(f"NSP needs --types 2, not {model.types}; or train with --no-nsp")
    return length


def _check_objectives(examples: Examples, options: PretrainingConfig) -> None:
    facts = examples.facts
    share = facts["pairs"] / len(examples.spans)
    remedy = "if documents are longer than they were read, use --documents; otherwise train with --no-nsp"
    if options.nsp and (share < 0.05 or facts["documents"] < 2):
        found = f"{counted(facts['sentences'], 'sentence')} in {counted(facts['documents'], 'document')}"
        raise UserError(f"{found} make too few pairs of sentences for NSP: {remedy}")
    if options.nsp and share < 0.5:
        warn(f"only {share:.0%} of the examples have two sentences for NSP: {remedy}")
    han, words = facts["han_tokens"], facts["han_tokens"] - facts["han_joined"]
    if options.whole_word and han > 0.05 * len(examples.sentences.values) and han > LONGEST_MEAN_WORD * words:
        raise UserError(
            "--whole-word needs words, and this Chinese text has no spaces between them; "
            "put them in with a segmenter such as jieba, or leave out --whole-word"
        )


def _check_validation(rows: MaskedRows, metric: str) -> None:
    batch = next(evaluation_batches(rows, min(len(rows), 32), 1))
    if not (batch.pairs if metric.startswith("nsp") else batch.masks).real.any():
        raise UserError(f"the validation text is too short to measure {metric}; give more in --valid-text")


def _continued(params: Params, task: MaskedLMTask, seed: int) -> Params:
    """The given weights, with the heads that this run trains and no others."""
    heads = trained_heads(task.nsp)
    kept = {name: part for name, part in params["params"].items() if name in heads or name not in HEADS}
    if missing := [head for head in heads if head not in kept]:
        say(f"--init has no {' or '.join(missing)} weights, so they start fresh")
        kept |= jax.jit(lambda key: {head: task.init(key)["params"][head] for head in missing})(jax.random.key(seed))
    return {"params": kept}
