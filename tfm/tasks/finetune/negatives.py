"""Adds hard negatives to a run's examples. They are found once, before training, and kept in its cache."""

from collections.abc import Iterable, Sequence
from functools import partial

from tfm.data.datasets.store import kept
from tfm.data.readers.beir import Collection, Document
from tfm.data.readers.examples import Example, digest_examples
from tfm.runs.resolver import Resolver
from tfm.runtime.console import counted, say
from tfm.tasks.finetune.matching import MatchProblem
from tfm.tasks.search.mining import near_misses
from tfm.tasks.search.retrievers import Lexical
from tfm.training.digests import digest_params

RIVALS = 5  # that each validation query's match has to beat


def with_negatives(
    resolver: Resolver, problem: MatchProblem, examples: list[Example], valid: list[Example]
) -> tuple[list[Example], list[Example]]:
    """A table's negatives are from its training rows, so nothing that is held out is trained on.

    Validation's are by BM25. The model's own near misses would be hard for it alone, and flatter any change.
    """
    data, start, count = resolver.data.train, resolver.start, problem.mined_count(examples)
    corpus = data if isinstance(data, Collection) else _documents_of(examples)
    key = [problem.metadata.get("corpus"), digest_examples(examples), problem.tokenizer.digest]
    if count or isinstance(data, Collection):
        rivals = partial(_rivals, problem, valid, examples, corpus)
        valid = _extended(valid, kept(resolver.cache, ["rivals", digest_examples(valid), *key], rivals))
    if not count:
        return examples, valid

    def mine() -> list[list[str]]:
        say(f"mining {counted(count, 'hard negative')} for each example")
        return problem.mined(start.network, examples, corpus, count)

    model = [problem.name, dict(problem.metadata), problem.length, digest_params(start.params)]
    negatives = kept(resolver.cache, ["negatives", count, *model, *key], mine)
    say(f"added {counted(sum(map(len, negatives)), 'hard negative')} to {counted(len(examples), 'example')}")
    return _extended(examples, negatives), valid


def _rivals(
    problem: MatchProblem, valid: list[Example], examples: list[Example], corpus: Iterable[Document]
) -> list[list[str]]:
    queries = {example.texts[0] for example in valid}
    known = valid + [example for example in examples if example.texts[0] in queries]
    lexical = Lexical(problem.tokenizer, sorted(queries), (document.text for document in corpus))
    return near_misses(lexical, known, corpus, RIVALS, below_match=False)[: len(valid)]


def _documents_of(examples: Sequence[Example]) -> list[Document]:
    places = {text: example.where() for example in reversed(examples) for text in example.texts[1:]}
    return [Document(str(number), text, place) for number, (text, place) in enumerate(places.items())]


def _extended(examples: list[Example], negatives: list[list[str]]) -> list[Example]:
    return [e._replace(texts=(*e.texts, *some)) for e, some in zip(examples, negatives, strict=True)]
