"""One pass over a corpus, which keeps nothing but each query's best documents."""

import heapq
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfm.data.chunks import chunked_by_size
from tfm.data.readers.beir import Document
from tfm.inference.lines import Lines, Notify, Tally
from tfm.metrics.retrieval import MOST_SIMILARITIES
from tfm.runtime.allocator import return_freed_memory
from tfm.runtime.console import counted, say
from tfm.tasks.search.retrievers import Retriever, Similarities

CHUNK_DOCUMENTS, DOCUMENT_CHARACTERS = 2048, 1000  # at once. A longer document counts for more than one
REPORT_SECONDS = 60


class Found(NamedTuple):
    """As in trec_eval, of two with the same score the one with the later id comes first."""

    score: float
    id: str


def best_documents(
    retriever: Retriever, queries: Any, corpus: Iterable[Document], depths: Sequence[int], ceilings: Any = np.inf
) -> list[list[Found]]:
    """For each row of `queries`, so many documents, best first, of those that score less than its ceiling."""
    heaps: list[list[Found]] = [[] for _ in depths]
    ceilings = np.broadcast_to(ceilings, len(depths))
    tally, done, reported = Tally("document"), 0, time.monotonic()
    for chunk in chunks_of(corpus):
        documents = retriever.documents(document_lines(chunk, tally))
        step = MOST_SIMILARITIES // len(chunk)
        for start in range(0, len(depths), step):
            some = slice(start, start + step)
            scores = retriever.similarities(queries[some], documents)
            _keep_best(heaps[some], depths[some], np.where(scores < ceilings[some, None], scores, -np.inf), chunk)
        return_freed_memory()  # or else its gaps would add up over a long corpus
        done += len(chunk)
        if time.monotonic() > reported + REPORT_SECONDS:
            say(f"searched {counted(done, 'document')}")
            reported = time.monotonic()
    tally.show()
    return [sorted(heap, reverse=True) for heap in heaps]


def chunks_of(documents: Iterable[Document]) -> Iterable[list[Document]]:
    def size(document: Document) -> int:
        return max(len(document.text), DOCUMENT_CHARACTERS)

    return chunked_by_size(documents, size, CHUNK_DOCUMENTS * DOCUMENT_CHARACTERS)


def document_lines(documents: Sequence[Document], notify: Notify) -> Lines[str]:
    return Lines((one.text for one in documents), [one.place for one in documents], notify=notify)


def texts_by_id(found: Iterable[Iterable[Found]], corpus: Iterable[Document]) -> dict[str, str]:
    """By their ids, from another pass."""
    ids = {one.id for some in found for one in some}
    return {document.id: document.text for document in corpus if document.id in ids}


def _keep_best(heaps: list[list[Found]], depths: Sequence[int], scores: Similarities, chunk: list[Document]) -> None:
    for heap, depth, row in zip(heaps, depths, scores, strict=True):
        least = heap[0].score if len(heap) == depth else np.sort(row)[-depth:][0]
        for place in np.flatnonzero((row >= least) & (row > -np.inf)).tolist():
            push = heapq.heappush if len(heap) < depth else heapq.heappushpop
            push(heap, Found(float(row[place]), chunk[place].id))
