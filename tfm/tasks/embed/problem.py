"""Sentence embeddings, learned from texts that belong together (Henderson et al. 2017, Karpukhin et al. 2020)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from tfm.config import option
from tfm.data.datasets.windows import Window, WindowBatch
from tfm.data.readers.beir import Document
from tfm.data.readers.examples import Columns, Example
from tfm.data.tokenizers.protocol import Segment
from tfm.errors import UserError
from tfm.inference.lines import Lines
from tfm.inference.network import HeadShape, Network
from tfm.inference.pooling import Pooler
from tfm.inference.vectors import Pooling, VectorConfig
from tfm.interop.huggingface.heads import PLAIN, PublishedHead
from tfm.metrics.retrieval import Hit, retrieval_scores, search, unit_rows
from tfm.runtime.console import counted, warn
from tfm.tasks.embed.pooling import Modules, SentencePooler
from tfm.tasks.finetune.matching import NEGATIVE, QUERY, MatchProblem
from tfm.tasks.finetune.problem import Data, FinetuningConfig, Metadata, Prediction, Problem, Reading
from tfm.tasks.finetune.texts import as_segments
from tfm.tasks.search.mining import near_misses
from tfm.tasks.search.retrievers import Dense

if TYPE_CHECKING:
    from jaxtyping import Array

    from tfm.inference.headed import Logits
    from tfm.runtime.devices import Params

SCALE = 20  # in the softmax, of the similarities of vectors of length 1
MOST_NEGATIVES = 8  # that the data may bring for one pair, whose texts share a row
SHORTEST_TILED = 128  # tokens
MEAN_MRR = "mean_mrr"  # over the sizes of --matryoshka


@dataclass(frozen=True, kw_only=True)
class EmbeddingConfig(FinetuningConfig):
    batch_size: int = option(
        32, "Pairs in one update, on average. The others' texts are each pair's negatives.", least=2
    )
    pooling: Pooling | None = option(None, "The model's own, or else mean.")
    mine: int = option(0, "Hard negatives to add to each pair, from the starting model's near misses.", least=0)
    matryoshka: tuple[int, ...] = option((), "Also train the first so many features, as in 64 128.", least=1)


class Retrieval(MatchProblem):
    """An example's texts are a query, its match and any hard negatives.

    A text's target is its role, its number among the distinct texts, and the number of its example's query. A
    prediction is the `vectors` of its texts.
    """

    name = "embed"
    head = "vector"
    Options = EmbeddingConfig
    facts = (*MatchProblem.facts, *PLAIN, "length", "similarity", "refusal", "search_prompts", "include_prompt")
    whole_batch = True
    graded = False

    @property
    def metrics(self) -> tuple[str, ...]:
        usual = "mrr", "recall_at_1", "recall_at_10"
        return (MEAN_MRR, *usual) if self.options.matryoshka else usual

    @property
    def _sizes(self) -> list[int | None]:
        """The whole vector, and then the shorter ones that are trained."""
        return [None, *sorted(set(self.options.matryoshka), reverse=True)]

    @property
    def length(self) -> int:
        return self.options.length or min(self.metadata.get("length") or self.limit, self.limit)

    @property
    def similarity(self) -> str:
        return self.modules.similarity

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
    def has_unit_vectors(self) -> bool:
        return self.similarity == "cosine" or self.metadata["normalize"]

    @property
    def _scale(self) -> float:
        """Only similarities in a narrow range need one."""
        return SCALE if self.has_unit_vectors and self.similarity != "manhattan" else 1

    @classmethod
    def read_training(cls, data: Data, columns: Columns, options: Any) -> tuple[list[Example], Metadata]:
        examples, metadata = super().read_training(data, columns, options)
        if crowded := [example for example in examples if len(example.texts) > 2 + MOST_NEGATIVES]:
            count = counted(len(crowded), "example")
            warn(
                f"{crowded[0].where()} has over {MOST_NEGATIVES} negatives, so only its first are used ({count} in all)"
            )
        examples = [example._replace(texts=example.texts[: 2 + MOST_NEGATIVES]) for example in examples]
        return examples, metadata | ({"pooling": options.pooling} if options.pooling else {})

    @classmethod
    def going_on_from(cls, metadata: Metadata, earlier: Problem | None) -> Metadata:
        """A model of sentence embeddings keeps its modules. As in `embed`, a `pooling` takes the place of them all."""
        kept: Metadata = dict(earlier.metadata, length=earlier.length) if isinstance(earlier, Retrieval) else {}
        kept = {name: value for name, value in kept.items() if name not in MatchProblem.facts}
        if kept and "pooling" not in metadata:
            kept["goes_on"] = True
        if "pooling" in metadata:
            kept = {name: value for name, value in kept.items() if name not in ("layers", "refusal", "include_prompt")}
        if "refusal" in kept:
            raise UserError(f"{kept['refusal']}; give --pooling to train without its modules")
        if not kept.get("include_prompt", True) and any(kept["prompts"].values()):
            raise UserError("this model has include_prompt = False; give --pooling to train without its modules")
        return PLAIN | kept | metadata | {"similarity": kept.get("similarity") or "cosine"}

    def parse(self, given: Any, place: str) -> Example:
        raise UserError("this model gives vectors and no labels, so predict does not apply; use embed")

    def encode(self, examples: list[Example]) -> list[Reading]:
        query, document = self.modules.search_prompts
        prompts = [query] + [document] * max((len(example.texts) for example in examples), default=0)
        inputs = [[[self.modules.cased(p + text)] for p, text in zip(prompts, e.texts, strict=False)] for e in examples]
        skipped = list(map(self.modules.skipped, prompts))
        numbers: dict[tuple[int, ...], int] = {}  # by tokens, since the model cannot tell other differences
        readings = []
        for segments, faults in as_segments(self, inputs, as_typed=True):  # as `embed` reads them
            own = [numbers.setdefault(tuple(segment.ids), len(numbers)) for segment in segments]
            targets = [[min(role, NEGATIVE), number, own[0]] for role, number in enumerate(own, QUERY)]
            pooled = [s._replace(summary=min(n, len(s.ids) - 1)) for s, n in zip(segments, skipped, strict=False)]
            readings.append(Reading([_longest_first(pooled, targets)], faults=faults))
        return readings

    def mined(
        self, network: Network, examples: Sequence[Example], corpus: Iterable[Document], count: int
    ) -> list[list[str]]:
        retriever = Dense(self.pooler(network), VectorConfig())
        return near_misses(retriever, examples, corpus, count, below_match=True)

    def predict(
        self, network: Network, examples: list[Example], lines: Lines[Any], batch_size: int
    ) -> list[Prediction]:
        """With the vectors that `embed` gives, each made once."""
        sides, pooler = [], self.pooler(network)
        for side, prompt in zip((slice(1), slice(1, None)), self.modules.search_prompts, strict=True):
            places: dict[str, str] = {}
            for example in examples:
                for text in example.texts[side]:
                    places.setdefault(text, example.where())
            texts, config = Lines(places, list(places.values())), VectorConfig(prompt=prompt, batch_size=batch_size)
            vectors = dict(zip(texts, pooler(texts, (-1,), config), strict=True))
            sides.append([[vectors[text] for text in example.texts[side]] for example in examples])
        return [{"vectors": query + others} for query, others in zip(*sides, strict=True)]

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        from tfm.tasks.embed.loss import Comparison, nested_loss  # imports JAX

        return nested_loss(logits, batch, Comparison(self.similarity, self.has_unit_vectors, self._scale), self._sizes)

    def weight(self, batch: WindowBatch) -> Float[Array, ""]:
        return (batch.targets[..., 0] == QUERY).sum()

    def first_head(self, head: dict[str, Any], windows: Sequence[Window]) -> dict[str, Any]:
        return head

    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        return {"vectors": logits[0]}

    def score(self, examples: list[Example], predictions: list[Prediction]) -> dict[str, Any]:
        searches = [self._searched(examples, predictions, size) for size in self._sizes]
        by_size = [retrieval_scores([one.rank for one in found]) for _, found in searches]
        mean = {MEAN_MRR: float(np.mean([scores["mrr"] for scores in by_size]))} if self.options.matryoshka else {}
        return by_size[0] | mean | {"candidates": len(searches[0][0])}

    def whole_loss(self, examples: list[Example], predictions: list[Prediction]) -> float:
        hits = [hit for size in self._sizes for hit in self._searched(examples, predictions, size)[1]]
        return float(np.mean([hit.loss for hit in hits]))

    def reviews(self, examples: list[Example], predictions: list[Prediction]) -> Iterator[dict[str, Any]]:
        candidates, found = self._searched(examples, predictions)
        queries = [example._replace(texts=example.texts[:1], label=example.texts[1]) for example in examples]
        yield from super().reviews(queries, [{"text": candidates[one.first], "found": one} for one in found])

    def review(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        found = prediction["found"]
        answers = {"expected": example.label, "predicted": prediction["text"], "score": found.similarity}
        return answers | {"correct": found.rank == 1, "rank": found.rank}

    def _searched(
        self, examples: list[Example], predictions: list[Prediction], size: int | None = None
    ) -> tuple[list[str], list[Hit]]:
        """The distinct matches and negatives, and how each example's query fares among them."""
        vectors: dict[str, np.ndarray] = {}
        for example, prediction in zip(examples, predictions, strict=True):
            vectors.update(zip(example.texts[1:], prediction["vectors"][1:], strict=True))
        numbers = {text: number for number, text in enumerate(vectors)}
        matches = defaultdict(set)
        for example in examples:
            matches[example.texts[0]].add(numbers[example.texts[1]])
        queries = np.stack([prediction["vectors"][0] for prediction in predictions])[:, :size]
        candidates = np.stack(list(vectors.values()))[:, :size]
        if self.has_unit_vectors:
            queries, candidates = unit_rows(queries), unit_rows(candidates)
        right, also_right = [numbers[e.texts[1]] for e in examples], [matches[e.texts[0]] for e in examples]
        return list(vectors), list(search(queries, candidates, right, also_right, self._scale, self.similarity))


def _longest_first(segments: list[Segment], targets: list[list[int]]) -> Window:
    """The indices keep their order. Documents that were cut to one length then start where attention's tiles do.

    Short texts stay as they come. They fill no tile, and a stored run's dropout goes by their places.
    """
    if max(len(segment.ids) for segment in segments) < SHORTEST_TILED:
        return Window.of_summaries(segments, targets)
    order = sorted(range(len(segments)), key=lambda number: -len(segments[number].ids))
    window = Window.of_summaries([segments[number] for number in order])
    return Window(window.segments, np.asarray(window.indices)[np.argsort(order)], targets)
