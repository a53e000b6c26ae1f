"""Translates passages: each in one draft after another, until one needs no repair. Then it restores their markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfm.data.markup.inlines import Inline
from tfm.decoding.hypotheses import Hypotheses
from tfm.tasks.translate.aligning import Alignment, Written, alignment_of, word_links
from tfm.tasks.translate.drafts import Draft, Drafter, in_order
from tfm.tasks.translate.network import SearchConfig, SearchNetwork
from tfm.tasks.translate.passages import Passage
from tfm.tasks.translate.restoring import restored
from tfm.tasks.translate.segmenting import Parts, Splitter
from tfm.tasks.translate.translations import of_parts, search_parts


class Attempt(NamedTuple):
    """A draft, and what the model made of it."""

    draft: Draft
    parts: Parts
    found: list[Hypotheses]  # for each part
    texts: list[str]  # best first

    @property
    def faults(self) -> int:
        """Tags that the model placed cannot be repaired, so they must be right in every translation."""
        return max(map(self.draft.faults, self.texts if self.draft.has_tags else self.texts[:1]))


class Restored(NamedTuple):
    inlines: list[Inline]
    alignment: Alignment | None


@dataclass(frozen=True)
class Attempter:
    network: SearchNetwork
    drafter: Drafter
    split: Splitter
    config: SearchConfig

    def best(self, passages: Sequence[Passage], instructions: Sequence[str]) -> list[Attempt]:
        waiting = dict(enumerate(map(self.drafter.drafts, passages)))
        best: dict[int, Attempt] = {}
        while drafts := {number: draft for number, some in waiting.items() if (draft := next(some, None))}:
            for number, attempt in self._tried(drafts, instructions).items():
                if number not in best or attempt.faults < best[number].faults:
                    best[number] = attempt
            waiting = {number: waiting[number] for number in drafts if best[number].faults}

        swapped = {n: x.draft for n, x in best.items() if not x.draft.is_in_order(x.draft.read(x.texts[0])[1])}
        best |= self._tried({number: in_order(draft) for number, draft in swapped.items()}, instructions)
        return [best[number] for number in range(len(passages))]

    def restored(self, attempts: Sequence[Attempt], aligns: bool) -> list[list[Restored]]:
        """Each translation of each. The model's attention is read only where something depends on it."""
        each = [(attempt, rank) for attempt in attempts for rank in range(len(attempt.texts))]
        readings = [attempt.draft.read(attempt.texts[rank]) for attempt, rank in each]
        asked = {}
        for number, ((attempt, rank), (words, places)) in enumerate(zip(each, readings, strict=True)):
            if aligns or attempt.draft.passage.markup or len(places) < len(attempt.draft.sought):
                asked[number] = Written(
                    attempt.parts, attempt.found, rank, attempt.draft.shown, [x.text for x in words]
                )
        links = dict(zip(asked, word_links(self.network, list(asked.values())), strict=True))

        found = []
        for number, ((attempt, rank), (words, places)) in enumerate(zip(each, readings, strict=True)):
            draft = attempt.draft
            own = links.get(number, np.zeros((len(words), len(draft.words))))
            words, own, inlines = restored(draft, words, places, own)
            if _is_a_copy(draft, attempt.texts[rank]):
                inlines = draft.passage.inlines
            alignment = (
                alignment_of([x.source for x in draft.words], [x.target for x in words], own) if aligns else None
            )
            found.append(Restored(inlines, alignment))
        ranks = iter(found)
        return [[next(ranks) for _ in attempt.texts] for attempt in attempts]

    def _tried(self, drafts: dict[int, Draft], instructions: Sequence[str]) -> dict[int, Attempt]:
        parts = [self.split.parts(instructions[number], draft.texts) for number, draft in drafts.items()]
        attempts = {}
        for number, own, found in zip(
            drafts, parts, search_parts(self.network.search, parts, self.config), strict=True
        ):
            texts = [translation.text for translation in of_parts(found, self.network.tokenizer, self.config)]
            attempts[number] = Attempt(drafts[number], own, found, texts)
        return attempts


def _is_a_copy(draft: Draft, translation: str) -> bool:
    """Then each tag belongs just where it was."""
    return "".join(translation.split()) == "".join("".join(draft.texts).split())
