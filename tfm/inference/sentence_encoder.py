"""A BERT that was trained for sentence embeddings, here or in sentence-transformers."""

from typing import Any

import numpy as np
from jaxtyping import Float

from tfm.data.readers.examples import Example
from tfm.errors import UserError
from tfm.inference.network import make_network
from tfm.inference.predictor import Predictor
from tfm.inference.pretrained import Pooling
from tfm.inference.problems.embed import Retrieval
from tfm.inference.problems.problem import Prediction
from tfm.interop.heads import PublishedHead
from tfm.runtime.console import warn


class SentenceEncoder(Predictor):
    """Its head is its pooling, and any Dense layers after that."""

    _problem: Retrieval

    def _embed(
        self, lines: list[str], layers: tuple[int, ...], pooling: Pooling | None, batch_size: int, length: int
    ) -> Float[np.ndarray, "lines features"]:
        return self._through_modules(lines, layers, pooling, batch_size, min(length, self._problem.length))

    def _through_modules(
        self, lines: list[str], layers: tuple[int, ...], pooling: Pooling | None, batch_size: int, length: int
    ) -> Float[np.ndarray, "lines features"]:
        problem, metadata = self._problem, self._problem.metadata
        lines = list(map(problem.prepared, lines))
        if pooling:
            return super()._embed(lines, layers, pooling, batch_size, length)
        self._require_modules()
        if metadata["layers"] and layers not in ((-1,), (self.module.config.layers,)):
            raise UserError("this model's Dense layer reads only the last layer; give --pooling to embed without it")
        vectors = super()._embed(lines, layers, metadata["pooling"], batch_size, length)
        return np.array(make_network(self.module, problem).head.apply({"params": self._head_params}, vectors))

    def logits(self, *arguments: Any, **options: Any) -> Any:
        self._require_modules()
        return super().logits(*arguments, **options)

    def _require_modules(self) -> None:
        if refusal := self._problem.metadata.get("refusal"):
            raise UserError(f"{refusal}; --pooling cls or --pooling mean embeds without its modules")

    def _run(self, problem: Any, examples: list[Example], batch_size: int) -> list[Prediction]:
        """With the vectors that `embed` gives, each made once."""
        texts = list(dict.fromkeys(text for example in examples for text in example.texts[:2]))
        vectors = dict(zip(texts, self._through_modules(texts, (-1,), None, batch_size, problem.length), strict=True))
        return [{"vectors": [vectors[text] for text in example.texts[:2]]} for example in examples]

    def _head(self) -> PublishedHead | None:
        metadata = self._problem.metadata
        if "refusal" in metadata:
            warn(f"{metadata['refusal']}, so the export is of the encoder alone")
            return None
        return PublishedHead("vector", self._head_params, metadata | {"length": self._problem.length}, {})
