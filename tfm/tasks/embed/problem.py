"""Sentence embeddings, learned from texts that belong together (Henderson et al. 2017, Karpukhin et al. 2020)."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from tokenizers.normalizers import Lowercase

from tfm.config import option
from tfm.data.datasets.windows import Window, WindowBatch
from tfm.data.readers.examples import Columns, Example
from tfm.errors import UserError
from tfm.inference.vectors import Pooling
from tfm.layers.attention import MASKED
from tfm.layers.linear import einsum
from tfm.metrics.retrieval import SIMILARITIES, Hit, retrieval_scores, search, unit_rows
from tfm.runtime.devices import of_all_devices
from tfm.tasks.embed.matches import read_matches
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

    @property
    def search_prompts(self) -> tuple[str, str]:
        """Of a query, and of the texts that it is compared with."""
        query, document = self.metadata.get("search_prompts") or [self.prompt()] * 2
        return query, document

    def prompt(self, name: str | None = None) -> str:
        """The model's prompt of that name, or else its default one."""
        prompts = self.metadata["prompts"]
        if name is not None and name not in prompts:
            remedy = f"one of {', '.join(prompts)}" if prompts else "the text itself with --prompt"
            raise UserError(f"this model has no prompt named {name!r}; give {remedy}")
        return prompts.get(self.metadata["default_prompt"] if name is None else name) or ""

    def skipped(self, prompt: str) -> int:
        """How many tokens at a text's start the pooling leaves out: none, or [CLS] and those of the prompt."""
        if not prompt or self.metadata.get("include_prompt", True):
            return 0
        return 1 + len(self.tokenizer.encode(self.cased(prompt)))

    def cased(self, text: str) -> str:
        """In lower case if the model says so. As in a tokenizer, the name of a special token stays as it is."""
        if not self.metadata["lowercase"]:
            return text
        parts = self._special_names.split(text)
        parts[::2] = map(Lowercase().normalize_str, parts[::2])
        return "".join(parts)

    @cached_property
    def _special_names(self) -> re.Pattern[str]:
        tokenizer: Any = self.tokenizer
        return re.compile(f"({'|'.join(map(re.escape, tokenizer.pieces(tokenizer.special_ids)))})")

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
        return examples, {"columns": columns.text and columns.text[:2]} | (
            {"pooling": options.pooling} if options.pooling else {}
        )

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
        query, document = self.search_prompts
        prompts = query, document, document
        inputs = [[[self.cased(p + text)] for p, text in zip(prompts, e.texts, strict=False)] for e in examples]
        skipped = list(map(self.skipped, prompts))
        numbers: dict[tuple[int, ...], int] = {}  # by tokens, since the model cannot tell other differences
        readings = []
        for segments in as_segments(self, examples, inputs, as_typed=True):  # as `embed` reads them
            own = [numbers.setdefault(tuple(segment.ids), len(numbers)) for segment in segments]
            targets = [[role, number, own[0]] for role, number in enumerate(own, QUERY)]
            pooled = [s._replace(summary=min(n, len(s.ids) - 1)) for s, n in zip(segments, skipped, strict=False)]
            readings.append(Reading([Window.of_summaries(pooled, targets)]))
        return readings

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
