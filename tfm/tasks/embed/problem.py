"""Sentence embeddings, learned from texts that belong together (Henderson et al. 2017, Karpukhin et al. 2020)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfm.config import option
from tfm.data.datasets.windows import Window, WindowBatch
from tfm.data.readers.examples import Columns, Example
from tfm.errors import UserError
from tfm.inference.headed import HeadShape
from tfm.inference.lines import Lines
from tfm.inference.network import Network
from tfm.inference.pooling import Pooler
from tfm.inference.vectors import Pooling, VectorConfig
from tfm.interop.huggingface.heads import PublishedHead
from tfm.layers.attention import MASKED
from tfm.layers.linear import einsum
from tfm.metrics.retrieval import SIMILARITIES, Hit, retrieval_scores, search, unit_rows
from tfm.runtime.devices import Params, of_all_devices
from tfm.tasks.embed.matches import read_matches
from tfm.tasks.embed.pooling import Modules, SentencePooler
from tfm.tasks.finetune.problem import Data, FinetuningConfig, Logits, Metadata, Prediction, Problem, Reading
from tfm.tasks.finetune.texts import as_segments

SCALE = 20  # in the softmax, of the similarities of vectors of length 1
QUERY, MATCH, NEGATIVE = 1, 2, 3  # a text's role; 0 is padding
# What sentence-transformers' modules can say, for a model that has none.
PLAIN = {"pooling": "mean", "layers": [], "normalize": False, "prompts": {}, "default_prompt": None, "lowercase": False}


@dataclass(frozen=True, kw_only=True)
class EmbeddingConfig(FinetuningConfig):
    batch_size: int = option(
        32, "Pairs in one update, on average. The others' texts are each pair's negatives.", least=2
    )
    pooling: Pooling | None = option(None, "The model's own, or else mean.")


class Retrieval(Problem):
    """An example's texts are a query, its match and perhaps a hard negative.

    A text's target is its role, its number among the distinct texts, and the number of its example's query. A
    prediction is the `vectors` of the query and its match.
    """

    name = "embed"
    head = "vector"
    Options = EmbeddingConfig
    facts = (*PLAIN, "columns", "length", "similarity", "refusal", "search_prompts", "include_prompt")
    whole_batch = True
    metrics = ("mrr", "recall_at_1", "recall_at_10")

    @property
    def length(self) -> int:
        return self.options.length or min(self.metadata.get("length") or self.limit, self.limit)

    @property
    def similarity(self) -> str:
        """As in sentence-transformers, a name that is not known stands for the cosine."""
        name = self.metadata.get("similarity")
        return name if name in SIMILARITIES else "cosine"

    @cached_property
    def modules(self) -> Modules:
        return Modules(self.metadata, self.tokenizer)

    @property
    def head_shape(self) -> HeadShape:
        return self.modules.head_shape

    def pooler(self, network: Network) -> Pooler:
        return SentencePooler(self.tokenizer, network, self.modules, self.length)

    def published_head(self, params: Params) -> PublishedHead:
        if refusal := self.metadata.get("refusal"):
            raise UserError(f"{refusal}, so an export would give other vectors; export it with sentence-transformers")
        options = {"prompt_length": self.modules.skipped(self.modules.prompt())}
        return PublishedHead("vector", params, self.metadata | {"length": self.length}, options)

    @property
    def _has_unit_vectors(self) -> bool:
        return self.similarity == "cosine" or self.metadata["normalize"]

    @property
    def _scale(self) -> float:
        """Only similarities in a narrow range need one."""
        return SCALE if self._has_unit_vectors and self.similarity != "manhattan" else 1

    @classmethod
    def read_training(cls, data: Data, columns: Columns, options: Any) -> tuple[list[Example], Metadata]:
        examples = read_matches(data, columns)
        if len({text for example in examples for text in example.texts[1:]}) == 1:
            raise UserError(f"every pair in {examples[0].source} has the same second text, so nothing is a negative")
        pooling = {"pooling": options.pooling} if options.pooling else {}
        return examples, {"columns": columns.text and columns.text[:2]} | pooling

    @classmethod
    def going_on_from(cls, metadata: Metadata, earlier: Problem | None) -> Metadata:
        """A model of sentence embeddings keeps its modules. As in `embed`, a `pooling` takes the place of them all."""
        kept: Metadata = dict(earlier.metadata, length=earlier.length) if isinstance(earlier, Retrieval) else {}
        if "pooling" in metadata:
            kept = {name: value for name, value in kept.items() if name not in ("layers", "refusal", "include_prompt")}
        if "refusal" in kept:
            raise UserError(f"{kept['refusal']}; give --pooling to train without its modules")
        if not kept.get("include_prompt", True) and any(kept["prompts"].values()):
            raise UserError("this model has include_prompt = False; give --pooling to train without its modules")
        return PLAIN | kept | metadata | {"similarity": kept.get("similarity") or "cosine"}

    def read(self, data: Data, columns: Columns) -> list[Example]:
        return read_matches(data, columns._replace(text=columns.text or self.metadata.get("columns")))

    def parse(self, given: Any, place: str) -> Example:
        raise UserError("this model gives vectors and no labels, so predict does not apply; use embed")

    def encode(self, examples: list[Example]) -> list[Reading]:
        query, document = self.modules.search_prompts
        prompts = query, document, document
        inputs = [[[self.modules.cased(p + text)] for p, text in zip(prompts, e.texts, strict=False)] for e in examples]
        skipped = list(map(self.modules.skipped, prompts))
        numbers: dict[tuple[int, ...], int] = {}  # by tokens, since the model cannot tell other differences
        readings = []
        for segments, faults in as_segments(self, inputs, as_typed=True):  # as `embed` reads them
            own = [numbers.setdefault(tuple(segment.ids), len(numbers)) for segment in segments]
            targets = [[role, number, own[0]] for role, number in enumerate(own, QUERY)]
            pooled = [s._replace(summary=min(n, len(s.ids) - 1)) for s, n in zip(segments, skipped, strict=False)]
            readings.append(Reading([Window.of_summaries(pooled, targets)], faults=faults))
        return readings

    def predict(
        self, network: Network, examples: list[Example], lines: Lines[Any], batch_size: int
    ) -> list[Prediction]:
        """With the vectors that `embed` gives, each made once."""
        sides, pooler = [], self.pooler(network)
        for side, prompt in enumerate(self.modules.search_prompts):
            places: dict[str, str] = {}
            for example in examples:
                places.setdefault(example.texts[side], example.where())
            texts, config = Lines(places, list(places.values())), VectorConfig(prompt=prompt, batch_size=batch_size)
            vectors = dict(zip(texts, pooler(texts, (-1,), config), strict=True))
            sides.append([vectors[example.texts[side]] for example in examples])
        return [{"vectors": pair} for pair in zip(*sides, strict=True)]

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        """The cross-entropy of each query's match, among the whole batch's texts that are wrong for it."""
        vectors = logits.reshape(-1, logits.shape[-1])
        if self._has_unit_vectors:
            vectors *= jax.lax.rsqrt(jnp.square(vectors).sum(axis=-1, keepdims=True) + 1e-12)
        targets = jnp.reshape(batch.targets, (-1, 3))
        roles, numbers, _ = targets.T
        match, match_numbers = jnp.roll(vectors, -1, axis=0), jnp.roll(numbers, -1)
        similarities = partial(_similarities, self.similarity)
        right = self._scale * jax.vmap(similarities)(vectors[:, None], match[:, None]).ravel()

        other_roles, other_numbers, other_queries = of_all_devices(targets).T
        repeats = (other_numbers == match_numbers[:, None]) | (other_numbers == numbers[:, None])
        also_right = (other_roles == MATCH) & (other_queries == numbers[:, None])
        is_negative = ((other_roles == MATCH) | (other_roles == NEGATIVE)) & ~repeats & ~also_right
        others = self._scale * similarities(vectors, of_all_devices(vectors))
        wrong = jnp.where(is_negative, others, MASKED)

        losses = jnp.logaddexp(right, jax.nn.logsumexp(wrong, axis=-1)) - right
        return jnp.sum(losses * (roles == QUERY))

    def weight(self, batch: WindowBatch) -> Float[Array, ""]:
        return jnp.sum(batch.targets[..., 0] == QUERY)

    def first_head(self, head: dict[str, Any], windows: Sequence[Window]) -> dict[str, Any]:
        return head

    def group(self, example: Example) -> str:
        return example.texts[1]

    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        return {"vectors": logits[0][:2]}

    def score(self, examples: list[Example], predictions: list[Prediction]) -> dict[str, Any]:
        candidates, found = self._searched(examples, predictions)
        return retrieval_scores([one.rank for one in found]) | {"candidates": len(candidates)}

    def whole_loss(self, examples: list[Example], predictions: list[Prediction]) -> float:
        return float(np.mean([one.loss for one in self._searched(examples, predictions)[1]]))

    def reviews(self, examples: list[Example], predictions: list[Prediction]) -> Iterator[dict[str, Any]]:
        candidates, found = self._searched(examples, predictions)
        queries = [example._replace(texts=example.texts[:1], label=example.texts[1]) for example in examples]
        yield from super().reviews(queries, [{"text": candidates[one.first], "found": one} for one in found])

    def review(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        found = prediction["found"]
        answers = {"expected": example.label, "predicted": prediction["text"], "score": found.similarity}
        return answers | {"correct": found.rank == 1, "rank": found.rank}

    def _searched(self, examples: list[Example], predictions: list[Prediction]) -> tuple[list[str], list[Hit]]:
        """The distinct second texts, and how each example's query fares among them."""
        vectors = {e.texts[1]: p["vectors"][1] for e, p in zip(examples, predictions, strict=True)}
        numbers = {text: number for number, text in enumerate(vectors)}
        matches = defaultdict(set)
        for example in examples:
            matches[example.texts[0]].add(numbers[example.texts[1]])
        queries = np.stack([prediction["vectors"][0] for prediction in predictions])
        candidates = np.stack(list(vectors.values()))
        if self._has_unit_vectors:
            queries, candidates = unit_rows(queries), unit_rows(candidates)
        right, also_right = [numbers[e.texts[1]] for e in examples], [matches[e.texts[0]] for e in examples]
        return list(vectors), list(search(queries, candidates, right, also_right, self._scale, self.similarity))


def _similarities(
    name: str, queries: Float[Array, "queries features"], candidates: Float[Array, "candidates features"]
) -> Float[Array, "queries candidates"]:
    """`SIMILARITIES`, with gradients."""
    if name in ("cosine", "dot"):
        return einsum("qf,cf->qc", queries, candidates)
    differences = queries[:, None] - candidates
    if name == "manhattan":
        return -jnp.abs(differences).sum(axis=-1)
    return -jnp.sqrt(jnp.square(differences).sum(axis=-1) + 1e-12)
