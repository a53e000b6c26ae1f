"""`evaluate --beir`: how well a model searches a whole corpus, perhaps with a reranker after it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfm.config import Config, option
from tfm.data.chunks import chunked
from tfm.data.readers.beir import Collection, Judged
from tfm.errors import UserError
from tfm.inference.lines import Lines, Tally
from tfm.inference.pooling import Pooler
from tfm.inference.predictions import require_writable, write_predictions
from tfm.inference.vectors import VectorConfig
from tfm.metrics.retrieval import DEEP, SHALLOW, ranking_scores
from tfm.runtime.console import say
from tfm.runtime.paths import PathLike
from tfm.tasks.search.retrievers import Dense
from tfm.tasks.search.scanning import Found, best_documents, document_lines, texts_by_id

PAIRS_AT_ONCE = 2048
SHOWN_CHARACTERS = 200  # of a document, among the predictions
Rankings = dict[str, list[Found]]  # by the query's id
Grades = Mapping[str, Mapping[str, float]]  # by the query's id, and then the document's


@dataclass(frozen=True, kw_only=True)
class BeirConfig(Config):
    split: str = option("test", "The judgements to score on.")
    rerank_top: int | None = option(None, f"How many of each query's best documents are reranked. [{DEEP}]", least=1)
    dimensions: int | None = option(None, "Search with the first N features of each vector.", least=1)
    batch_size: int = option(32, "Texts computed together on each device.", least=1)


def evaluate_search(
    pooler: Pooler, collection: Collection, config: BeirConfig, reranker: Any, predictions: PathLike | None
) -> dict[str, Any]:
    """The means over the judged queries. `reranker` is a loaded model, or None."""
    if config.rerank_top and not reranker:
        raise UserError("--rerank-top says how many documents go to --rerank; give that too")
    require_writable(predictions, collection.files)
    judged, count = collection.judged(config.split), collection.survey.documents
    grades: dict[str, dict[str, float]] = defaultdict(dict)
    for judgement in judged.judgements:
        grades[judgement.query][judgement.document] = judgement.grade
    say(f"searching {count:,} documents for {len(grades):,} queries")

    top = config.rerank_top or DEEP
    retriever = Dense(pooler, VectorConfig(dimensions=config.dimensions, batch_size=config.batch_size))
    rankings = _searched(retriever, collection, judged, max(top, DEEP))
    scores: dict[str, Any] = _means(rankings, grades)
    read = max(top, SHALLOW) if reranker else SHALLOW
    texts = texts_by_id((found[:read] for found in rankings.values()), collection) if reranker or predictions else {}
    if reranker:
        rankings = _reranked(reranker, rankings, judged, texts, top, config.batch_size)
        scores = _means(rankings, grades) | {"before_reranking": scores}
    write_predictions(predictions, _reviews(rankings, grades, judged, texts))
    missing = {"missing_queries": judged.missing_queries, "missing_documents": judged.missing_documents}
    return scores | {"queries": len(grades), "documents": count} | missing


def _searched(retriever: Dense, collection: Collection, judged: Judged, depth: int) -> Rankings:
    queries, tally = list(judged.queries.values()), Tally("text")
    vectors = retriever.queries(document_lines(queries, tally))
    tally.show()
    themselves = _themselves(collection, judged)
    found = best_documents(retriever, vectors, collection, [depth + 1] * len(queries))
    return {
        query.id: [one for one in some if one.id != query.id or one.id not in themselves][:depth]
        for query, some in zip(queries, found, strict=True)
    }


def _themselves(collection: Collection, judged: Judged) -> set[str]:
    """The ids of queries that are documents too, as in a search for duplicates. Finding itself is no answer."""
    queries = judged.queries
    same = {one.id for one in collection if one.id in queries and one.text.endswith(queries[one.id].text)}
    return same - {one.query for one in judged.judgements if one.query == one.document}


def _reranked(
    reranker: Any, rankings: Rankings, judged: Judged, texts: Mapping[str, str], top: int, batch_size: int
) -> Rankings:
    """The documents after the `top` ones stay as they were."""
    pairs = [(judged.queries[query], one.id) for query, found in rankings.items() for one in found[:top]]
    say(f"reranking {len(pairs):,} pairs")
    tally = Tally("pair")
    rescored = defaultdict(list)
    for some in chunked(pairs, PAIRS_AT_ONCE):
        places = [f"{query.place} with the document {id!r}," for query, id in some]
        lines = Lines(((query.text, texts[id]) for query, id in some), places, notify=tally)
        for (query, id), score in zip(some, reranker.pair_scores(lines, batch_size), strict=True):
            rescored[query.id].append(Found(score, id))
    tally.show()
    return {query: sorted(rescored[query], reverse=True) + found[top:] for query, found in rankings.items()}


def _means(rankings: Rankings, grades: Grades) -> dict[str, float]:
    each = [ranking_scores([one.id for one in found], grades[query]) for query, found in rankings.items()]
    return {name: float(np.mean([scores[name] for scores in each])) for name in each[0]}


def _reviews(rankings: Rankings, grades: Grades, judged: Judged, texts: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """A match's rank is None if it is not among the documents that were kept."""
    lines = {judgement.query: judgement.line for judgement in reversed(judged.judgements)}
    for query, found in rankings.items():
        own, ranks = grades[query], {one.id: rank for rank, one in enumerate(found, 1)}
        expected = [{"id": id, "grade": grade, "rank": ranks.get(id)} for id, grade in own.items() if grade > 0]
        predicted = [
            {"id": id, "score": score, "grade": own.get(id), "text": texts[id][:SHOWN_CHARACTERS]}
            for score, id in found[:SHALLOW]
        ]
        record = {"file": judged.file, "line": lines[query], "input": judged.queries[query].text, "id": query}
        yield record | ranking_scores(list(ranks), own) | {"expected": expected, "predicted": predicted}
