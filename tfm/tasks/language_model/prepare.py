"""From raw text to a job that pretrains a GPT or an ELMo."""

from tfm.data.datasets.passages import Text
from tfm.data.readers.documents import Paragraphs
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.data.tokenizers.lexicon import CharacterEncoder
from tfm.errors import UserError
from tfm.interop.huggingface.folders import obstacles
from tfm.interop.limits import warn_if_not_exportable
from tfm.models.elmo import Elmo
from tfm.models.gpt import Gpt
from tfm.runs.jobs import Job
from tfm.runs.request import Request
from tfm.runs.setup import Setup
from tfm.tasks.language_model.model import ELMO_LENGTH, Bidirectional, Generator
from tfm.tasks.language_model.presets import ELMO_PRESETS, GPT_PRESETS, PUBLISHED
from tfm.tasks.language_model.task import BidirectionalTask, NextTokenTask
from tfm.tasks.pretraining.texts import corpora, surveyed, word_corpora


def prepare_gpt(paragraphs: Paragraphs, valid_paragraphs: Paragraphs | None, request: Request) -> Job[NextTokenTask]:
    setup = Setup("gpt", request, GPT_PRESETS, ("loss",), PUBLISHED)
    length = setup.options.length or setup.model.max_length
    if length > setup.model.max_length:
        raise UserError(f"--length must be at most --max-length {setup.model.max_length}, not {length}")

    def train(text: Text, size: int, may_grow: bool) -> BytePairs:
        return BytePairs.train(("".join(passage.spaced) for passage in text), size, may_grow)

    text = surveyed(setup, paragraphs, setup.cache)
    tokenizer, settings, corpus, valid = corpora(setup, BytePairs, text, valid_paragraphs, train, length)
    warn_if_not_exportable(obstacles(setup.model, request.overrides), "transformers")
    rows = (
        Generator._rows(corpus, tokenizer, length),
        Generator._rows(valid, tokenizer, length, setup.options.valid_size),
    )
    task = NextTokenTask(Gpt(**setup.module_arguments(length)), *rows)
    mixture = setup.mixture(task.train.first_rows(corpus.first_documents))
    return Job(setup, task, settings, setup.first_params(task.init), tokenizer.save, mixture)


def prepare_elmo(
    paragraphs: Paragraphs, valid_paragraphs: Paragraphs | None, request: Request
) -> Job[BidirectionalTask]:
    setup = Setup("elmo", request, ELMO_PRESETS, ("loss",))
    tokenizer, settings, corpus, valid = word_corpora(
        setup, CharacterEncoder, paragraphs, valid_paragraphs, ELMO_LENGTH
    )
    length = setup.options.length
    rows = (
        Bidirectional._rows(corpus, tokenizer, length),
        Bidirectional._rows(valid, tokenizer, length, setup.options.valid_size),
    )
    task = BidirectionalTask(Elmo(**setup.module_arguments(length)), *rows)
    mixture = setup.mixture(task.train.first_rows(corpus.first_documents))
    return Job(setup, task, settings, setup.first_params(task.init), tokenizer.save, mixture)
