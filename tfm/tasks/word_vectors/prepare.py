"""From raw text to a job that trains word2vec or GloVe, and their recipes."""

from typing import Any

import jax

from tfm.data.datasets.cooccurrence import CellRows, ContextRows
from tfm.data.readers.documents import Paragraphs
from tfm.data.tokenizers.lexicon import Lexicon
from tfm.models.word_vectors import VectorsConfig
from tfm.runs.jobs import Job
from tfm.runs.request import Preset, Request
from tfm.runs.setup import Setup
from tfm.tasks.pretraining.texts import word_corpora
from tfm.tasks.word_vectors.model import LENGTH
from tfm.tasks.word_vectors.task import GloveConfig, GloveTask, Word2VecConfig, Word2VecTask
from tfm.training.sparse import SparseConfig

_OFTEN = {"log_every": 500, "checkpoint_every": 5000, "eval_every": 5000, "warmup_steps": 0, "decay_fraction": 1.0}
# SGD takes all of a batch's steps from the same weights, so a larger batch overshoots.
_WORD2VEC = SparseConfig(epochs=5, optimizer="sgd", batch_tokens=2048, learning_rate=0.2).updated(_OFTEN)
_CBOW: dict[str, Any] = {"optimizer": "adagrad", "batch_tokens": 8192}
_GLOVE = SparseConfig(epochs=10, batch_tokens=16_384, learning_rate=0.1, best_metric="correlation").updated(_OFTEN)
WORD2VEC_PRESETS = {
    "tiny": Preset(VectorsConfig(), _WORD2VEC, Word2VecConfig()),
    "base": Preset(VectorsConfig(width=300), _WORD2VEC, Word2VecConfig(subsample=1e-5)),
}
GLOVE_PRESETS = {
    "tiny": Preset(VectorsConfig(), _GLOVE, GloveConfig()),
    "base": Preset(VectorsConfig(width=300), _GLOVE.updated({"epochs": 100}), GloveConfig(full_count=100)),
}


def prepare_word2vec(paragraphs: Paragraphs, valid_paragraphs: Paragraphs | None, request: Request) -> Job:
    setup = _setup("word2vec", _with_recipe(request), WORD2VEC_PRESETS)
    tokenizer, settings, corpus, valid = word_corpora(setup, Lexicon, paragraphs, valid_paragraphs, LENGTH)
    draws = corpus.counts, setup.options.window, setup.options.subsample
    rows, valid_rows = ContextRows(corpus, *draws), ContextRows(valid, *draws, most=setup.options.valid_size)
    task = Word2VecTask(setup.model, setup.options, rows, valid_rows)
    mixture = setup.mixture(rows.stream.first_rows(corpus.first_documents))
    return Job(setup, task, settings, _first_params(setup, task), tokenizer.save, mixture)


def prepare_glove(paragraphs: Paragraphs, valid_paragraphs: Paragraphs | None, request: Request) -> Job:
    setup = _setup("glove", request, GLOVE_PRESETS)
    tokenizer, settings, corpus, valid = word_corpora(setup, Lexicon, paragraphs, valid_paragraphs, LENGTH)
    window = setup.options.window
    rows, valid_rows = CellRows(corpus, window), CellRows(valid, window, most=setup.options.valid_size)
    setup.notes.append(f"a token here is one of the {rows.tokens:,} pairs of words that stand near each other")
    task = GloveTask(setup.model, setup.options, rows, valid_rows)
    return Job(setup, task, settings, _first_params(setup, task), tokenizer.save)


def _with_recipe(request: Request) -> Request:
    """CBOW's, under the user's own flags. A run that resumes has its own."""
    if request.options.get("cbow") and request.takes_defaults:
        return request.with_defaults(**_CBOW)
    return request


def _setup(name: str, request: Request, presets: dict[str, Any]) -> Setup:
    return Setup(name, request, presets, (presets["tiny"].training.best_metric,))


def _first_params(setup: Setup, task: Word2VecTask | GloveTask) -> Any:
    """With --init, the words start at its vectors. Contexts are not kept with a model, so they start fresh."""
    if not setup.start:
        return None
    params, table = task.init(jax.random.key(setup.training.seed)), setup.start.params["params"]["embedding"]["table"]
    return params | {"words": params["words"].at[:, : table.shape[1]].set(table)}
