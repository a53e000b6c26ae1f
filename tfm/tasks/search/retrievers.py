"""Two ways to compare queries with documents: by a model's vectors, and by the tokens that they share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import scipy  # imports each of its parts when that is first used
from jaxtyping import Float

from tfm.data.chunks import chunked
from tfm.inference.lines import Lines
from tfm.inference.pooling import Pooler
from tfm.inference.vectors import VectorConfig
from tfm.metrics.retrieval import SIMILARITIES, Vectors

Similarities = Float[np.ndarray, "queries documents"]
SATURATION, LENGTH_WEIGHT = 1.5, 0.75  # BM25's k1 and b
TEXTS_AT_ONCE = 512


class Retriever(Protocol):
    """It makes a matrix of some texts, with a row for each."""

    def queries(self, texts: Lines[str]) -> Any: ...

    def documents(self, texts: Lines[str]) -> Any: ...

    def similarities(self, queries: Any, documents: Any) -> Similarities: ...


@dataclass(frozen=True)
class Dense:
    """With the model's own prompts and similarity."""

    pooler: Pooler
    config: VectorConfig

    def queries(self, texts: Lines[str]) -> Vectors:
        return self._embedded(texts, self.pooler.search_prompts[0])

    def documents(self, texts: Lines[str]) -> Vectors:
        return self._embedded(texts, self.pooler.search_prompts[1])

    def similarities(self, queries: Vectors, documents: Vectors) -> Similarities:
        return SIMILARITIES[self.pooler.similarity](queries, documents).astype(np.float32, copy=False)

    def _embedded(self, texts: Lines[str], prompt: str) -> Vectors:
        normalize = True if self.pooler.similarity == "cosine" else None
        return self.pooler(texts, (-1,), replace(self.config, prompt=prompt, normalize=normalize))


class Lexical:
    """BM25 (Robertson and Zaragoza 2009) over a model's tokens, so that it suits any script that the model does."""

    def __init__(self, tokenizer: Any, queries: Sequence[str], corpus: Iterable[str]) -> None:
        self._tokenizer, self._chance = tokenizer, np.random.default_rng(0)
        terms = dict.fromkeys(term for counts in self._counts(queries) for term in counts)
        self._columns = {term: column for column, term in enumerate(terms)}
        having = np.zeros(len(terms))
        documents = tokens = 0
        for texts in chunked(corpus, TEXTS_AT_ONCE):
            counts = self._counts(texts)
            having += (self._matrix(counts) > 0).sum(axis=0)
            documents += len(texts)
            tokens += sum(some.total() for some in counts)
        self._rarity = np.log(1 + (documents - having + 0.5) / (having + 0.5))
        self._mean_length = max(1, tokens / documents)

    def queries(self, texts: Lines[str]) -> Any:
        return (self._matrix(self._counts(texts)) * self._rarity).tocsr()

    def documents(self, texts: Lines[str]) -> Any:
        counts = self._counts(texts)
        weights = self._matrix(counts)
        lengths = np.repeat([some.total() / self._mean_length for some in counts], np.diff(weights.indptr))
        damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * lengths)
        weights.data = weights.data * (SATURATION + 1) / (weights.data + damping)
        return weights

    def similarities(self, queries: Any, documents: Any) -> Similarities:
        """Each has a little noise, so that a query that shares no token with the corpus gets documents by chance."""
        scores = (queries @ documents.T).toarray()
        return scores + self._chance.uniform(0, 1e-9, scores.shape)

    def _counts(self, texts: Sequence[str]) -> list[Counter[Any]]:
        encoded = self._tokenizer.encode_corpus([text.lower() for text in texts])
        return [Counter(encoding.ids) for encoding in encoded]

    def _matrix(self, counts: Sequence[Counter[Any]]) -> Any:
        """Of the terms that the queries have."""
        rows = [{self._columns[term]: n for term, n in some.items() if term in self._columns} for some in counts]
        values = np.array([count for row in rows for count in row.values()], float)
        columns = np.array([column for row in rows for column in row], int)
        starts = np.cumsum([0, *map(len, rows)])
        return scipy.sparse.csr_array((values, columns, starts), (len(rows), len(self._columns)))
