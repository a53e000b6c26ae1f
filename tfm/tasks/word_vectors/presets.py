"""The options of a word2vec or a GloVe run, and the presets that fill them in."""

from dataclasses import dataclass
from typing import Any

from tfm.config import Config, option
from tfm.data.datasets.cooccurrence import ROW_WORDS
from tfm.models.word_vectors import VectorsConfig
from tfm.runs.spec import Recipe
from tfm.training.config import SparseConfig


@dataclass(frozen=True, kw_only=True)
class WordsConfig(Config):
    """Of any model whose tokens are whole words."""

    lowercase: bool = option(True, "Fold letter case.")
    min_count: int = option(5, "A word that is rarer than this is not in the vocabulary.", least=1)
    segment: bool | None = option(None, "Find Chinese words with jieba; if not set, when they have no spaces between.")
    valid_size: int = option(256, "The most rows to validate on.", least=1)


@dataclass(frozen=True, kw_only=True)
class Word2VecConfig(WordsConfig):
    window: int = option(5, "The farthest that a context stands from its word.", least=1, below=ROW_WORDS)
    cbow: bool = option(False, "Predict a word from its neighbours, and not they from it (skip-gram).")
    negatives: int = option(5, "Noise words for each true one.", least=1)
    subsample: float = option(1e-3, "Thin out the words that are commoner than this; 0 for none.", least=0, below=1)


@dataclass(frozen=True, kw_only=True)
class GloveConfig(WordsConfig):
    window: int = option(10, "The farthest that a context stands from its word.", least=1, most=100)
    full_count: float = option(10.0, "The count from which a pair has its full weight (x_max).", above=0)


_OFTEN = {"log_every": 500, "checkpoint_every": 5000, "eval_every": 5000, "warmup_steps": 0, "decay_fraction": 1.0}
# SGD takes all of a batch's steps from the same weights, so a larger batch overshoots.
_WORD2VEC = SparseConfig(epochs=5, optimizer="sgd", batch_tokens=2048, learning_rate=0.2).updated(_OFTEN)
CBOW: dict[str, Any] = {"optimizer": "adagrad", "batch_tokens": 8192}
_GLOVE = SparseConfig(epochs=10, batch_tokens=16_384, learning_rate=0.1, best_metric="correlation").updated(_OFTEN)
WORD2VEC_PRESETS = {
    "tiny": Recipe(VectorsConfig(), _WORD2VEC, Word2VecConfig()),
    "base": Recipe(VectorsConfig(width=300), _WORD2VEC, Word2VecConfig(subsample=1e-5)),
}
GLOVE_PRESETS = {
    "tiny": Recipe(VectorsConfig(), _GLOVE, GloveConfig()),
    "base": Recipe(VectorsConfig(width=300), _GLOVE.updated({"epochs": 100}), GloveConfig(full_count=100)),
}
