"""Hard negatives: documents that come close to being a query's match, and are not."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from tfm.data.readers.beir import Document
from tfm.data.readers.examples import Example
from tfm.data.readers.text import text_hash
from tfm.inference.lines import Lines, unheeded
from tfm.tasks.search.retrievers import Retriever
from tfm.tasks.search.scanning import best_documents, chunks_of, document_lines, texts_by_id

MARGIN = 0.05  # of the match's score. A document that scores more is likely right too (Moreira et al. 2024)
SPARE = 4  # documents for each query, in place of any that are copies
RUN, SHARED = 5, 0.7  # of two near copies' runs of so many characters, that share are in both


def near_misses(
    retriever: Retriever,
    examples: Sequence[Example],
    corpus: Iterable[Document],
    count: int,
    below_match: bool,
) -> list[list[str]]:
    """For each example, the best `count` documents that are none of its own texts, and no match of its query.

    If `below_match`, they also score clearly less than the example's match does.
    """
    matches = defaultdict(set)
    for example in examples:
        matches[text_hash(example.texts[0])].add(text_hash(example.texts[1]))
    taken = [matches[text_hash(e.texts[0])] | set(map(text_hash, e.texts)) for e in examples]

    queries = retriever.queries(Lines((example.texts[0] for example in examples), notify=unheeded))
    ceilings = _ceilings(retriever, queries, examples) if below_match else np.inf
    depths = [count + len(own) + SPARE for own in taken]
    found = best_documents(retriever, queries, corpus, depths, ceilings)
    texts = texts_by_id(found, corpus)
    return [
        _wrong([texts[one.id] for one in some], example.texts[1], own, count)
        for example, some, own in zip(examples, found, taken, strict=True)
    ]


def _ceilings(retriever: Retriever, queries: np.ndarray, examples: Sequence[Example]) -> np.ndarray:
    scores: list[float] = []
    for chunk in chunks_of(Document("", example.texts[1], example.where()) for example in examples):
        matches = retriever.documents(document_lines(chunk, unheeded))
        scores += np.diag(retriever.similarities(queries[len(scores) : len(scores) + len(chunk)], matches)).tolist()
    return np.array(scores) - MARGIN * np.abs(scores)


def _wrong(candidates: list[str], match: str, taken: set[int], count: int) -> list[str]:
    """The first `count` that are neither `taken`, nor empty, nor nearly a copy of the `match`. No two are the same."""
    distinct = {text_hash(text): text for text in candidates if text}
    runs = _runs(match)
    wrong: list[str] = []
    for key, text in distinct.items():
        if key not in taken and len(wrong) < count:
            other = _runs(text)
            if len(runs & other) < SHARED * len(runs | other):
                wrong.append(text)
    return wrong


def _runs(text: str) -> set[str]:
    text = "".join(text.casefold().split())
    return {text[start : start + RUN] for start in range(max(1, len(text) - RUN + 1))}
