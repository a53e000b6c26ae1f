"""A reranker reads a query and a text together, and says how well they match (Nogueira and Cho 2019)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from tfm.config import option
from tfm.data.chunks import chunked
from tfm.data.datasets.windows import Window, WindowBatch
from tfm.data.readers.beir import Document
from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.unlabelled import Needs
from tfm.errors import UserError
from tfm.inference.network import Network
from tfm.interop.huggingface.heads import PublishedHead
from tfm.metrics.retrieval import retrieval_scores
from tfm.tasks.finetune.matching import MatchProblem
from tfm.tasks.finetune.problem import Data, FinetuningConfig, Metadata, Prediction, Problem, Reading
from tfm.tasks.finetune.texts import as_segments, parse_texts
from tfm.tasks.search.mining import near_misses
from tfm.tasks.search.retrievers import Lexical

if TYPE_CHECKING:
    from jaxtyping import Array

    from tfm.inference.headed import Logits
    from tfm.runtime.devices import Params

USUAL_NEGATIVES = 3
SHORTLIST = 2  # times the negatives that are wanted
EXAMPLES_AT_ONCE = 512


@dataclass(frozen=True, kw_only=True)
class RerankingConfig(FinetuningConfig):
    batch_size: int = option(32, "Pairs of a query and a text in one update, on average.", least=1)
    mine: int | None = option(
        None, f"Hard negatives to add to each example. [{USUAL_NEGATIVES} unless most examples have some]", least=0
    )


class Reranking(MatchProblem):
    """The query is read with each other text of its example, in a window of their own.

    A score is the logit of their being a match. `ranks` in the metadata marks an export as a reranker.
    """

    name = "rerank"
    head = "text"
    Options = RerankingConfig
    facts = (*MatchProblem.facts, "ranks")
    graded = True
    metrics = ("mrr", "recall_at_1")
    outputs = 1
    scores_pairs = True

    @classmethod
    def going_on_from(cls, metadata: Metadata, earlier: Problem | None) -> Metadata:
        goes_on = earlier and earlier.scores_pairs and "pooling" not in earlier.metadata
        return metadata | ({"goes_on": True} if goes_on else {})

    @classmethod
    def read_training(cls, data: Data, columns: Columns, options: Any) -> tuple[list[Example], Metadata]:
        examples, metadata = super().read_training(data, columns, options)
        if options.mine == 0 and not _have_negatives(examples):
            raise UserError(f"{examples[0].source} has no negatives to tell its matches from; leave out --mine 0")
        return examples, metadata

    @property
    def needs(self) -> Needs:
        names = [str(column) for column in self.metadata.get("columns") or ()]
        return Needs([2], [names] if names else ())

    def parse(self, given: Any, place: str) -> Example:
        return parse_texts(given, place, 2)

    def encode(self, examples: list[Example]) -> list[Reading]:
        pairs = [[(example.texts[0], text) for text in example.texts[1:]] for example in examples]
        readings = []
        for segments, faults in as_segments(self, pairs):
            windows = [Window.of_summaries([segment], [int(n == 0)]) for n, segment in enumerate(segments)]
            readings.append(Reading(windows, faults=faults))
        return readings

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        import optax  # imports JAX

        return (optax.sigmoid_binary_cross_entropy(logits[..., 0], batch.targets) * batch.valid).sum()

    def first_bias(self, windows: Sequence[Window]) -> np.ndarray:
        matches = sum(window.targets[0] for window in windows)
        return np.log([matches / max(1, len(windows) - matches)], dtype=np.float32)

    def mined_count(self, examples: Sequence[Example]) -> int:
        if self.options.mine is not None:
            return self.options.mine
        return 0 if 2 * _have_negatives(examples) > len(examples) else USUAL_NEGATIVES

    def mined(
        self, network: Network, examples: Sequence[Example], corpus: Iterable[Document], count: int
    ) -> list[list[str]]:
        """No reranker can read a whole corpus for each query, so it picks from BM25's best, if it can rank yet."""
        lexical = Lexical(self.tokenizer, [example.texts[0] for example in examples], (one.text for one in corpus))
        if not self.metadata.get("goes_on"):
            return near_misses(lexical, examples, corpus, count, below_match=False)
        shortlists = near_misses(lexical, examples, corpus, SHORTLIST * count, below_match=False)
        asked = (e._replace(texts=(*e.texts[:2], *texts)) for e, texts in zip(examples, shortlists, strict=True))
        negatives = []
        for some in chunked(asked, EXAMPLES_AT_ONCE):
            predictions = self.decisions(network, some, self.encode(some), self.options.batch_size)
            negatives += [_hardest(e.texts[2:], p["_scores"])[:count] for e, p in zip(some, predictions, strict=True)]
        return negatives

    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        scores = [float(window[0, 0]) for window in logits]
        return {"score": scores[0] if scores else None, "_scores": scores}

    def answer(self, prediction: Prediction) -> tuple[Any, float | None]:
        return prediction["score"], prediction["score"]

    def score(self, examples: list[Example], predictions: list[Prediction]) -> dict[str, Any]:
        """Each match is ranked among its own negatives, so one that has none does not count."""
        ranks = [_rank(prediction["_scores"]) for prediction in predictions if len(prediction["_scores"]) > 1]
        if not ranks:
            raise UserError(f"{examples[0].source} has no negatives to rank its matches among; give some")
        scores = retrieval_scores(ranks)
        return {name: scores[name] for name in self.metrics} | {"ranked": len(ranks)}

    def reviews(self, examples: list[Example], predictions: list[Prediction]) -> Iterator[dict[str, Any]]:
        for record in super().reviews(examples, predictions):
            yield record | {"input": record["input"][0]}

    def review(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        scores = prediction["_scores"]
        answers = {"expected": example.texts[1], "predicted": example.texts[1 + int(np.argmax(scores))]}
        return answers | {"score": max(scores), "correct": _rank(scores) == 1, "rank": _rank(scores)}

    def published_head(self, params: Params) -> PublishedHead:
        columns = {"columns": self.metadata["columns"]} if self.metadata.get("columns") else {}
        return super().published_head(params)._replace(metadata={"ranks": True} | columns)


def _have_negatives(examples: Sequence[Example]) -> int:
    return sum(len(example.texts) > 2 for example in examples)


def _rank(scores: Sequence[float]) -> int:
    """Of the first. A tie goes against it."""
    return sum(score >= scores[0] for score in scores)


def _hardest(candidates: Sequence[str], scores: Sequence[float]) -> list[str]:
    """`scores` begins with the match's. One that the model puts above it, and takes for a match, is likely right."""
    match, *others = scores
    ranked = sorted(zip(others, candidates, strict=True), reverse=True)
    return [text for score, text in ranked if score < max(match, 0)]
