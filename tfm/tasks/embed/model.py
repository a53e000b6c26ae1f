"""A BERT that was trained for sentence embeddings, here or in sentence-transformers."""

from dataclasses import replace
from typing import Any

import numpy as np

from tfm.data.readers.examples import Example
from tfm.errors import UserError
from tfm.inference.lines import Lines
from tfm.inference.network import make_network
from tfm.inference.vectors import VectorConfig
from tfm.interop.huggingface.heads import PublishedHead
from tfm.metrics.retrieval import Vectors
from tfm.tasks.embed.problem import Retrieval
from tfm.tasks.finetune.model import Predictor
from tfm.tasks.finetune.problem import Prediction


class SentenceEncoder(Predictor):
    """Its head is its modules: a pooling, any Dense layers, and perhaps a scaling to length 1."""

    _problem: Retrieval

    def _embed(self, lines: Lines[str], layers: tuple[int, ...], config: VectorConfig) -> Vectors:
        return self._through_modules(lines, layers, config, self._problem.length)

    def _through_modules(
        self, lines: Lines[str], layers: tuple[int, ...], config: VectorConfig, length: int
    ) -> Vectors:
        problem, metadata = self._problem, self._problem.metadata
        prompt = problem.prompt(config.prompt_name) if config.prompt is None else config.prompt
        config = replace(config, prompt=problem.cased(prompt), prompt_name=None, long=config.long or "cut")
        lines = lines.replaced(map(problem.cased, lines))
        if config.pooling:
            return config.finished(self._pooled(lines, layers, config, length))
        self._require_modules()
        if metadata["layers"] and layers not in ((-1,), (self.module.config.layers,)):
            raise UserError("this model's Dense layer reads only the last layer; give --pooling to embed without it")
        normalize = metadata["normalize"] if config.normalize is None else config.normalize
        config = replace(config, pooling=metadata["pooling"], normalize=normalize)
        pooled = self._pooled(lines, layers, config, length, problem.skipped(prompt))
        head = make_network(self.module, problem).head
        return config.finished(np.array(head.apply({"params": self._head_params}, pooled)))

    def logits(self, *arguments: Any, **options: Any) -> Any:
        self._require_modules()
        return super().logits(*arguments, **options)

    def _require_modules(self) -> None:
        if refusal := self._problem.metadata.get("refusal"):
            raise UserError(f"{refusal}; --pooling cls or --pooling mean embeds without its modules")

    def _run(self, problem: Any, examples: list[Example], batch_size: int) -> list[Prediction]:
        """With the vectors that `embed` gives, each made once."""
        sides = []
        for side, prompt in enumerate(problem.search_prompts):
            places: dict[str, str] = {}
            for example in examples:
                places.setdefault(example.texts[side], example.where())
            texts, config = Lines(places, list(places.values())), VectorConfig(prompt=prompt, batch_size=batch_size)
            vectors = dict(zip(texts, self._through_modules(texts, (-1,), config, problem.length), strict=True))
            sides.append([vectors[example.texts[side]] for example in examples])
        return [{"vectors": pair} for pair in zip(*sides, strict=True)]

    def _head(self) -> PublishedHead:
        problem = self._problem
        if refusal := problem.metadata.get("refusal"):
            raise UserError(f"{refusal}, so an export would give other vectors; export it with sentence-transformers")
        options = {"prompt_length": problem.skipped(problem.prompt())}
        return PublishedHead("vector", self._head_params, problem.metadata | {"length": problem.length}, options)
