"""From raw text to a job that pretrains a GPT or an ELMo."""

from typing import Any

from tfm.data.datasets.passages import Text
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.data.tokenizers.lexicon import CharacterEncoder
from tfm.errors import UserError
from tfm.interop.huggingface.folders import obstacles
from tfm.interop.limits import warn_if_not_exportable
from tfm.models.elmo import Elmo
from tfm.models.gpt import Gpt
from tfm.runs.jobs import Job
from tfm.runs.resolver import Resolver
from tfm.tasks.language_model.model import ELMO_LENGTH, Bidirectional, Generator, LanguageModel
from tfm.tasks.language_model.presets import ELMO_PRESETS, GPT_PRESETS, PUBLISHED
from tfm.tasks.language_model.task import BidirectionalTask, NextTokenTask
from tfm.tasks.pretraining.texts import Corpora, surveyed, tokenised, word_corpora


def prepare_gpt(resolver: Resolver) -> Job[NextTokenTask]:
    recipe = resolver.recipe(GPT_PRESETS, ("loss",), published=PUBLISHED)
    length = recipe.options.length or recipe.model.max_length
    if length > recipe.model.max_length:
        raise UserError(f"--length must be at most --max-length {recipe.model.max_length}, not {length}")

    def train(text: Text, size: int, may_grow: bool) -> BytePairs:
        return BytePairs.train(("".join(passage.spaced) for passage in text), size, may_grow)

    corpora = tokenised(resolver, recipe, surveyed(resolver), BytePairs, train, length)
    warn_if_not_exportable(obstacles(corpora.spec.model, resolver.command.overrides), "transformers")
    return _job(resolver, corpora, length, Gpt, Generator, NextTokenTask)


def prepare_elmo(resolver: Resolver) -> Job[NextTokenTask]:
    recipe = resolver.recipe(ELMO_PRESETS, ("loss",))
    corpora = word_corpora(resolver, recipe, CharacterEncoder, ELMO_LENGTH)
    return _job(resolver, corpora, recipe.options.length, Elmo, Bidirectional, BidirectionalTask)


def _job(
    resolver: Resolver,
    corpora: Corpora,
    length: int,
    module_type: Any,
    model_type: type[LanguageModel],
    task_type: type[NextTokenTask],
) -> Job[NextTokenTask]:
    spec, tokenizer = corpora.spec, corpora.tokenizer
    rows = model_type.rows_of(corpora.train, tokenizer, length)
    valid_rows = model_type.rows_of(corpora.valid, tokenizer, length, spec.options.valid_size)
    module, kernels = resolver.module(module_type, spec, length)
    task = task_type(module, rows, valid_rows)
    mixture = resolver.mixture(rows.first_rows(corpora.train.first_documents))
    return Job(spec, task, resolver.first_params(spec, task.init), tokenizer.save, kernels, mixture)
