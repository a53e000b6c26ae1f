"""Where one text repeats another, such as the text that is held out."""

from collections.abc import Iterable, Iterator, Sequence

# A shorter sentence, such as "Thank you.", recurs in any text. It is a repeat only among the same neighbours.
TELLING_BYTES, TELLING_RUN = 32, 3


class Excerpts:
    """What tells some passages again: each long sentence, each run of a few, and each whole passage.

    Letter case and spaces make no difference.
    """

    def __init__(self, passages: Iterable[Sequence[str]]) -> None:
        self._sentences: set[str] = set()
        self._excerpts: set[tuple[str, ...]] = set()
        for sentences in map(_plain, passages):
            self._sentences.update(sentences)
            self._excerpts.update(sentences[span.start : span.stop] for span in _spans(sentences))

    def found_in(self, passage: Sequence[str]) -> dict[range, tuple[str, ...]]:
        """Those that this passage has, by the places of their sentences."""
        sentences = _plain(passage)
        if self._sentences.isdisjoint(sentences):
            return {}
        excerpts = {span: sentences[span.start : span.stop] for span in _spans(sentences)}
        return {span: excerpt for span, excerpt in excerpts.items() if excerpt in self._excerpts}

    def repeats_in(self, passage: Sequence[str]) -> set[int]:
        """The places of this passage's sentences that are in any."""
        return {place for span in self.found_in(passage) for place in span}

    def keep_those_in(self, passages: Iterable[Sequence[str]]) -> None:
        self._excerpts = {excerpt for passage in passages for excerpt in self.found_in(passage).values()}


def _plain(sentences: Sequence[str]) -> tuple[str, ...]:
    return tuple("\n".join(sentences).casefold().replace(" ", "").split("\n"))


def _spans(sentences: Sequence[str]) -> Iterator[range]:
    yield range(len(sentences))
    for place, sentence in enumerate(sentences):
        if len(sentence.encode()) >= TELLING_BYTES:
            yield range(place, place + 1)
        if place + TELLING_RUN <= len(sentences):
            yield range(place, place + TELLING_RUN)
