"""From raw text to a job that trains word2vec or GloVe."""

from typing import Any

import jax

from tfm.data.datasets.cooccurrence import CellRows, ContextRows
from tfm.data.tokenizers.lexicon import Lexicon
from tfm.runs.jobs import Job
from tfm.runs.resolver import Resolver
from tfm.runs.spec import RunSpec
from tfm.tasks.pretraining.texts import word_corpora
from tfm.tasks.word_vectors.model import LENGTH
from tfm.tasks.word_vectors.presets import CBOW, GLOVE_PRESETS, WORD2VEC_PRESETS
from tfm.tasks.word_vectors.task import GloveTask, Word2VecTask


def prepare_word2vec(resolver: Resolver) -> Job[Word2VecTask]:
    recipe = resolver.recipe(WORD2VEC_PRESETS, ("loss",), defaults=CBOW if resolver.given.get("cbow") else {})
    corpora = word_corpora(resolver, recipe, Lexicon, LENGTH)
    spec, options = corpora.spec, recipe.options
    draws = corpora.train.counts, options.window, options.subsample
    rows = ContextRows(corpora.train, *draws)
    task = Word2VecTask(spec.model, options, rows, ContextRows(corpora.valid, *draws, most=options.valid_size))
    mixture = resolver.mixture(rows.stream.first_rows(corpora.train.first_documents))
    return Job(spec, task, _first_params(resolver.start, spec, task), corpora.tokenizer.save, mixture=mixture)


def prepare_glove(resolver: Resolver) -> Job[GloveTask]:
    recipe = resolver.recipe(GLOVE_PRESETS, ("correlation",))
    corpora = word_corpora(resolver, recipe, Lexicon, LENGTH)
    spec, options = corpora.spec, recipe.options
    rows = CellRows(corpora.train, options.window)
    task = GloveTask(spec.model, options, rows, CellRows(corpora.valid, options.window, most=options.valid_size))
    remark = f"a token here is one of the {rows.tokens:,} pairs of words that stand near each other"
    return Job(spec, task, _first_params(resolver.start, spec, task), corpora.tokenizer.save, remarks=[remark])


def _first_params(start: Any, spec: RunSpec, task: Word2VecTask | GloveTask) -> Any:
    """With --init, the words start at its vectors. Contexts are not kept with a model, so they start fresh."""
    if not start:
        return None
    params, table = task.init(jax.random.key(spec.training.seed)), start.params["params"]["embedding"]["table"]
    return params | {"words": params["words"].at[:, : table.shape[1]].set(table)}
