"""From raw text to a job that pretrains a BERT."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfm.data.datasets.batches import evaluation_batches
from tfm.data.datasets.masking import Examples, MaskedRows
from tfm.data.datasets.passages import Text
from tfm.data.sentences import LONGEST_MEAN_WORD
from tfm.data.tokenizers.kinds import ForEncoders
from tfm.data.tokenizers.protocol import EncoderTokenizer
from tfm.data.tokenizers.wordpiece import WordPiece
from tfm.errors import UserError
from tfm.interop.huggingface.folders import obstacles
from tfm.interop.limits import warn_if_not_exportable
from tfm.models.bert import HEADS, Bert, BertConfig
from tfm.runs.jobs import Job
from tfm.runs.resolver import Resolver
from tfm.runs.spec import Recipe
from tfm.runtime.console import counted, say, warn
from tfm.tasks.masked_lm.loss import BERT_METRICS
from tfm.tasks.masked_lm.presets import PRESETS, PUBLISHED, PretrainingConfig
from tfm.tasks.masked_lm.task import MaskedLMTask
from tfm.tasks.pretraining.texts import surveyed, tokenised

LONG_ROW = 1024  # on which ModernBERT did most of its training


def prepare(
    resolver: Resolver, defaults: Mapping[str, Any] | None = None, longest: int | None = None
) -> Job[MaskedLMTask]:
    """A student has its own `defaults`, and the `longest` row that its teacher reads."""
    recipe = _recipe(resolver, dict(defaults or {}), longest)
    options = recipe.options
    length = _row_length(recipe.model, options)
    if recipe.training.best_metric.startswith("nsp") and not options.nsp:
        raise UserError(f"--best-metric {recipe.training.best_metric} cannot go with --no-nsp")

    given = surveyed(resolver)
    if options.nsp and given.text.documents < 2:
        raise UserError(
            f"{given.text.paragraphs} reads as one document, and NSP needs several; "
            "say where documents end with --documents, or train with --no-nsp"
        )

    def train(text: Text, size: int, may_grow: bool) -> WordPiece:
        return WordPiece.train((" ".join(passage.sentences) for passage in text), options.lowercase, size, may_grow)

    corpora = tokenised(resolver, recipe, given, ForEncoders, train, length, ("lowercase",), exact=False)
    spec, tokenizer = corpora.spec, corpora.tokenizer
    examples = Examples(corpora.train, length, options.nsp, corpora.train.first_documents if spec.weights else [0])
    valid = Examples(corpora.valid, length, options.nsp)
    _check_objectives(examples, options, tokenizer)
    warn_if_not_exportable(obstacles(spec.model, resolver.command.overrides), "transformers")

    rows = MaskedRows(examples, tokenizer, options.mask_rate, options.whole_word)
    valid_rows = MaskedRows(valid, tokenizer, most=options.valid_size)
    _check_validation(valid_rows, spec.training.best_metric)
    module, kernels = resolver.module(Bert, spec, length)
    task = MaskedLMTask(module, rows, valid_rows, options.nsp, options.head_start)
    params = resolver.first_params(spec, task.init, spare=HEADS)
    return Job(spec, task, params, tokenizer.save, kernels, resolver.mixture(examples.first_rows))


def _recipe(resolver: Resolver, defaults: dict[str, Any], longest: int | None) -> Recipe[BertConfig, PretrainingConfig]:
    """DistilBERT, RoBERTa and ModernBERT cannot tell text A from text B, and a published model has its own length."""
    start, given = resolver.start, resolver.given
    if start and not resolver.basis and not given.keys() & {"length", "max_length"}:
        config = start.module.config
        length = start.length if start.provenance.preset == "published" else config.max_length
        length = min(length, LONG_ROW) if config.local_window else length
        length = min(length, longest or length)
        if length < config.max_length:
            say(f"training on rows of {length:,} tokens; --length gives others")
            defaults["length"] = length
    recipe = resolver.recipe(PRESETS, BERT_METRICS, published=PUBLISHED, defaults=defaults)
    if start and recipe.model.types < 2 and "nsp" not in given and recipe.options.nsp:
        say("--init has no type embeddings for a pair, so it trains without NSP")
        return replace(recipe, options=replace(recipe.options, nsp=False))
    return recipe


def _row_length(model: BertConfig, options: PretrainingConfig) -> int:
    length = options.length or model.max_length
    if not 8 <= length <= model.max_length:
        raise UserError(f"--length must be from 8 to --max-length {model.max_length}, not {length}")
    if options.nsp and model.types < 2:
        raise UserError(f"NSP needs --types 2, not {model.types}; or train with --no-nsp")
    return length


def _check_objectives(examples: Examples, options: PretrainingConfig, tokenizer: EncoderTokenizer) -> None:
    corpus, statistics = examples.corpus, examples.corpus.statistics
    share = examples.paired / len(examples.spans)
    remedy = "if documents are longer than they were read, use --documents; otherwise train with --no-nsp"
    if options.nsp and (share < 0.05 or statistics["documents"] < 2):
        found = f"{counted(statistics['sentences'], 'sentence')} in {counted(statistics['documents'], 'document')}"
        raise UserError(f"{found} make too few pairs of sentences for NSP: {remedy}")
    if options.nsp and share < 0.5:
        warn(f"only {share:.0%} of the examples have two sentences for NSP: {remedy}")
    if not options.whole_word:
        return
    sample = np.s_[:: len(corpus.tokens) // 1_000_000 + 1]
    han = tokenizer.han[corpus.tokens[sample]]
    if han.mean() > 0.05 and han.sum() > LONGEST_MEAN_WORD * np.sum(han & ~corpus.joined[sample]):
        raise UserError(
            "--whole-word needs words, and this Chinese text has no spaces between them; "
            "put them in with a segmenter such as jieba, or leave out --whole-word"
        )


def _check_validation(rows: MaskedRows, metric: str) -> None:
    batch = next(evaluation_batches(rows, min(len(rows), 32), 1))
    if not (batch.pairs if metric.startswith("nsp") else batch.masks).valid.any():
        raise UserError(f"the validation text is too short to measure {metric}; give more in --valid-text")
