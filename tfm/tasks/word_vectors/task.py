"""word2vec and GloVe, as the training loop sees them. Each has a table of words and a table of contexts."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfm.data.datasets.cooccurrence import ROW_WORDS, CellBatch, CellRows, ContextBatch, ContextRows
from tfm.models.word_vectors import VectorsConfig, cbow_loss, glove_logs, glove_loss, skip_gram_loss
from tfm.runtime.devices import Params
from tfm.tasks.word_vectors.presets import GloveConfig, Word2VecConfig
from tfm.training.evaluation import Sums
from tfm.training.task import Measure, Task


def _uniform(key: Array, rows: int, width: int) -> Array:
    return jax.random.uniform(key, (rows, width), minval=-0.5, maxval=0.5) / width


@dataclass(frozen=True)
class Word2VecTask(Task):
    config: VectorsConfig
    options: Word2VecConfig
    train: ContextRows
    valid: ContextRows

    keeps_best = False  # a held-out loss says little of what the vectors are good for

    def init(self, key: Array) -> Params:
        words = _uniform(key, self.config.vocab_size, self.config.width)
        return {"words": words, "contexts": jnp.zeros_like(words)}

    def rows_read(self, batch: ContextBatch) -> Params:
        return {"words": batch.ids, "contexts": jnp.hstack([batch.ids, batch.noise])}

    def weights(self, batch: ContextBatch) -> Sums:
        near = self._near(batch)
        return {"loss": jnp.sum(near.any(axis=-1) if self.options.cbow else near)}

    def sums(self, params: Params, batch: ContextBatch, training: bool) -> Sums:
        contexts, noise = jnp.split(params["contexts"], [ROW_WORDS], axis=1)
        loss = cbow_loss if self.options.cbow else skip_gram_loss
        return {"loss": loss(params["words"], contexts, noise, self._near(batch), self.options.negatives)}

    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        return {"loss": measure().get("loss", 0.0)}

    @staticmethod
    def _near(batch: ContextBatch) -> Array:
        lines, distance = jnp.asarray(batch.lines), np.abs(np.arange(ROW_WORDS) - np.arange(ROW_WORDS)[:, None])
        same_line = (lines[..., None] == lines[:, None]) & (lines[..., None] > 0)
        return same_line & (distance > 0) & (distance <= jnp.asarray(batch.reach)[..., None])


@dataclass(frozen=True)
class GloveTask(Task):
    config: VectorsConfig
    options: GloveConfig
    train: CellRows
    valid: CellRows

    keeps_best = False

    def init(self, key: Array) -> Params:
        keys = zip(("words", "contexts"), jax.random.split(key), strict=True)
        return {name: _uniform(key, self.config.vocab_size, self.config.width + 1) for name, key in keys}

    def rows_read(self, batch: CellBatch) -> Params:
        return {"words": batch.words, "contexts": batch.contexts}

    def weights(self, batch: CellBatch) -> Sums:
        return dict.fromkeys(("loss", "x", "y", "xx", "xy", "yy"), jnp.sum(batch.counts > 0))

    def sums(self, params: Params, batch: CellBatch, training: bool) -> Sums:
        counts = jnp.asarray(batch.counts)
        if training:
            return {"loss": glove_loss(params["words"], params["contexts"], counts, self.options.full_count)}
        x, y = glove_logs(params["words"], params["contexts"]) * (counts > 0), jnp.log(jnp.where(counts > 0, counts, 1))
        return {"x": x.sum(), "y": y.sum(), "xx": jnp.sum(x * x), "xy": jnp.sum(x * y), "yy": jnp.sum(y * y)}

    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        """Held-out text has counts of another scale, so its score is how well their logarithms are followed."""
        m = measure()
        spread = max(0.0, (m["xx"] - m["x"] ** 2) * (m["yy"] - m["y"] ** 2)) ** 0.5
        return {"correlation": 100 * (m["xy"] - m["x"] * m["y"]) / spread if spread else 0.0}
