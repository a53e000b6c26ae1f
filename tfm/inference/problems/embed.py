"""Sentence embeddings, learned from texts that belong together (Henderson et al. 2017, Karpukhin et al. 2020)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfm.config import option
from tfm.data.datasets.windows import Window, WindowBatch
from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.matches import read_matches
from tfm.errors import UserError
from tfm.inference.problems.problem import Data, FinetuningConfig, Logits, Metadata, Prediction, Problem, Reading
from tfm.inference.problems.texts import as_segments
from tfm.layers.attention import MASKED
from tfm.layers.linear import einsum
from tfm.metrics.retrieval import Hit, retrieval_scores, search
from tfm.runtime.devices import of_all_devices

SCALE = 20  # of the cosines, in the softmax
QUERY, MATCH, NEGATIVE = 1, 2, 3  # a text's role; 0 is padding
# What sentence-transformers' modules can say, for a model that has none.
PLAIN = {"pooling": "mean", "layers": [], "normalize": False, "prompts": {}, "default_prompt": None, "lowercase": False}


@dataclass(frozen=True, kw_only=True)
class EmbeddingConfig(FinetuningConfig):
    batch_size: int = option(
        32, "Pairs in one update, on average. The others' texts are each pair's negatives.", least=2
    )
    pooling: Literal["cls", "mean"] | None = option(None, "The model's own, or else mean.")


class Retrieval(Problem):
    """An example's texts are a query, its match and perhaps a hard negative.

    A text's target is its role, its number among the distinct texts, and the number of its example's query. A
    prediction is the `vectors` of the query and its match.
    """

    name = "embed"
    head = "vector"
    Options = EmbeddingConfig
    whole_batch = True
    metrics = ("mrr", "recall_at_1", "recall_at_10")

    @property
    def length(self) -> int:
        return self.options.length or self.metadata.get("length") or self.limit

    @classmethod
    def read_training(cls, data: Data, columns: Columns, options: Any) -> tuple[list[Example], Metadata]:
        examples = read_matches(data, columns)
        if len({text for example in examples for text in example.texts[1:]}) == 1:
            raise UserError(f"every pair in {examples[0].source} has the same second text, so nothing is a negative")
        return examples, {"columns": columns.text and columns.text[:2]} | (
            {"pooling": options.pooling} if options.pooling else {}
        )

    @classmethod
    def going_on_from(cls, metadata: Metadata, earlier: Problem | None) -> Metadata:
        """A model of sentence embeddings keeps its modules. As in `embed`, a `pooling` takes the place of them all."""
        kept = dict(earlier.metadata, length=earlier.length) if isinstance(earlier, Retrieval) else {}
        if "pooling" in metadata:
            kept = {name: value for name, value in kept.items() if name not in ("layers", "refusal")}
        if "refusal" in kept:
            raise UserError(f"{kept['refusal']}; give --pooling to train without its modules")
        return PLAIN | kept | metadata | {"similarity": "cosine"}

    def read(self, data: Data, columns: Columns) -> list[Example]:
        return read_matches(data, columns._replace(text=columns.text or self.metadata.get("columns")))

    def prepared(self, text: str) -> str:
        text = self.metadata["prompts"].get(self.metadata["default_prompt"], "") + text
        return text.lower() if self.metadata["lowercase"] else text

    def parse(self, given: Any, number: int) -> Example:
        raise UserError("this model gives vectors and no labels, so predict does not apply; use embed")

    def encode(self, examples: list[Example]) -> list[Reading]:
        inputs = [[[self.prepared(text)] for text in example.texts] for example in examples]
        numbers: dict[tuple[int, ...], int] = {}  # by tokens, since the model cannot tell other differences
        readings = []
        for segments in as_segments(self, examples, inputs, as_typed=True):  # as `embed` reads them
            own = [numbers.setdefault(tuple(segment.ids), len(numbers)) for segment in segments]
            targets = [[role, number, own[0]] for role, number in enumerate(own, QUERY)]
            readings.append(Reading([Window.of_summaries(segments, targets)]))
        return readings

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        """The cross-entropy of each query's match, among the whole batch's texts that are wrong for it."""
        vectors = logits.reshape(-1, logits.shape[-1])
        vectors *= jax.lax.rsqrt(jnp.square(vectors).sum(axis=-1, keepdims=True) + 1e-12)
        targets = jnp.reshape(batch.targets, (-1, 3))
        roles, numbers, _ = targets.T
        match, match_numbers = jnp.roll(vectors, -1, axis=0), jnp.roll(numbers, -1)
        right = SCALE * jnp.sum(vectors * match, axis=-1)

        other_roles, other_numbers, other_queries = of_all_devices(targets).T
        repeats = (other_numbers == match_numbers[:, None]) | (other_numbers == numbers[:, None])
        also_right = (other_roles == MATCH) & (other_queries == numbers[:, None])
        is_negative = ((other_roles == MATCH) | (other_roles == NEGATIVE)) & ~repeats & ~also_right
        wrong = jnp.where(is_negative, SCALE * einsum("qf,cf->qc", vectors, of_all_devices(vectors)), MASKED)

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
        candidates, found = _searched(examples, predictions)
        return retrieval_scores([one.rank for one in found]) | {"candidates": len(candidates)}

    def whole_loss(self, examples: list[Example], predictions: list[Prediction]) -> float:
        return float(np.mean([one.loss for one in _searched(examples, predictions)[1]]))

    def reviews(self, examples: list[Example], predictions: list[Prediction]) -> Iterator[dict[str, Any]]:
        candidates, found = _searched(examples, predictions)
        queries = [example._replace(texts=example.texts[:1], label=example.texts[1]) for example in examples]
        yield from super().reviews(queries, [{"text": candidates[one.first], "found": one} for one in found])

    def review(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        found = prediction["found"]
        answers = {"expected": example.label, "predicted": prediction["text"], "score": found.cosine}
        return answers | {"correct": found.rank == 1, "rank": found.rank}


def _searched(examples: list[Example], predictions: list[Prediction]) -> tuple[list[str], list[Hit]]:
    """The distinct second texts, and how each example's query fares among them."""
    vectors = {e.texts[1]: p["vectors"][1] for e, p in zip(examples, predictions, strict=True)}
    numbers = {text: number for number, text in enumerate(vectors)}
    matches = defaultdict(set)
    for example in examples:
        matches[example.texts[0]].add(numbers[example.texts[1]])
    queries = np.stack([prediction["vectors"][0] for prediction in predictions])
    right, also_right = [numbers[e.texts[1]] for e in examples], [matches[e.texts[0]] for e in examples]
    return list(vectors), list(search(queries, np.stack(list(vectors.values())), right, also_right, SCALE))
