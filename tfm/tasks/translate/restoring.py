"""Puts what a passage held, and its markup, into its translation, by the links between their words."""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from tfm.data.markup.inlines import Inline, joined
from tfm.data.sentences import SPACED_LETTER
from tfm.tasks.translate.aligning import Links
from tfm.tasks.translate.drafts import Draft
from tfm.tasks.translate.passages import NO_BREAK, Markup, Side, Word

INSIDE = 0.5  # the least share of a word's links that draws it inside a pair of tags
GARBLED = 0.5  # the least share of a word's links that makes it a failed copy of a stand-in
Item = int | tuple[Inline, Side]  # a word's number, or markup


def restored(
    draft: Draft, words: list[Word], places: dict[int, int], links: Links
) -> tuple[list[Word], Links, list[Inline]]:
    """`words` and `places` are what the draft read. Gives the words with none missing, their links, and the inlines."""
    sources = [-1] * len(words)  # the held word that each is
    for number, place in places.items():
        sources[place] = number
    links = _with_sure_links(links, sources)
    for number in draft.sought:
        if number not in places:
            words, sources, links = _with_word(draft, number, words, sources, links)
    words = _with_gaps(draft, _in_order(draft, words, sources), sources)
    items = _arranged(draft.passage.markup, links, range(len(draft.words)), range(len(words)))
    return words, links, _inlines(items, words)


def _with_sure_links(links: Links, sources: Sequence[int]) -> Links:
    """A held word is linked to its own place alone."""
    links = links.copy()
    for place, number in enumerate(sources):
        if number >= 0:
            links[:, number] = 0
            links[place] = np.arange(links.shape[1]) == number
    return links / np.maximum(links.sum(axis=1, keepdims=True), 1e-9)


def _with_word(
    draft: Draft, number: int, words: list[Word], sources: list[int], links: Links
) -> tuple[list[Word], list[int], Links]:
    """A held word that the model left out takes the place of whatever it wrote for it, or else goes in between."""
    is_free = np.array([not word.held and word.text.isalnum() for word in words], bool)
    run = _best_run(np.where(is_free, links[:, number] - GARBLED, -np.inf))
    if not run or links[run, number].max() < GARBLED:
        place = _boundary(links, number, range(len(words) + 1))
        run = range(place, place)
    word = draft.words[number]._replace(gap=words[run.start].gap if run else " ")
    after = words[run.stop :]
    if after and not after[0].gap and (SPACED_LETTER.match(after[0].text) or after[0].held) and not run:
        after[0] = after[0]._replace(gap=" ")
    sources = [*sources[: run.start], number, *sources[run.stop :]]
    links = np.vstack([links[: run.start], np.zeros(links.shape[1]), links[run.stop :]])
    return [*words[: run.start], word, *after], sources, _with_sure_links(links, sources)


def _in_order(draft: Draft, words: list[Word], sources: Sequence[int]) -> list[Word]:
    """Placeholders that take their arguments in turn must come in the source's order, or the program would fail."""
    unnamed = set(draft.unnamed)
    waiting = iter(draft.unnamed)
    pairs = zip(words, sources, strict=True)
    return [draft.words[next(waiting)]._replace(gap=word.gap) if number in unnamed else word for word, number in pairs]


def _with_gaps(draft: Draft, words: list[Word], sources: Sequence[int]) -> list[Word]:
    """Without the spaces that only the draft had, and with a no-break space after each word that had one."""
    bound = {word.text for word, following in pairwise(draft.words) if following.gap == NO_BREAK}
    found = words[:1]
    for (before, word), (last, own) in zip(pairwise(words), pairwise(sources), strict=True):
        is_glued = (own >= 0 and draft.runs_on(own)) or (0 <= last < len(draft.words) - 1 and draft.runs_on(last + 1))
        if is_glued and all(one.held or one.text.isalnum() for one in (before, word)):
            word = word._replace(gap="")
        found.append(word._replace(gap=NO_BREAK) if word.gap and before.text in bound else word)
    return found


def _arranged(markup: Sequence[Markup], links: Links, source: range, target: range) -> list[Item]:
    """The `target` words, with the `markup` of the `source` words that they translate. No two pairs cross."""
    runs = _runs([one for one in markup if one.end > one.start], links, source, target)
    inner = {place for run in runs.values() for place in run[1:]}
    free = [place for place in range(target.start, target.stop + 1) if place not in inner]
    before: dict[int, list[Item]] = {place: [] for place in free}
    around: dict[int, list[Item]] = {}
    for one in markup:
        run = runs.get(one.start) if one.end > one.start else None
        if not run:  # these keep their order
            edges = {source.stop: free[-1], source.start: free[0]}
            place = edges[one.start] if one.start in edges else _boundary(links, one.start, free)
            free, run = free[free.index(place) :], range(place, place)
        items: list[Item] = [(one.open, "after" if run else one.side)]
        if one.close:
            items += [*_arranged(one.inside, links, range(one.start, one.end), run), (one.close, "before")]
        if run:
            around[run.start] = items
        else:
            before[run.start] += items
    covered = {place for run in runs.values() for place in run}
    each = ([*before.get(n, ()), *around.get(n, () if n in covered else [n])] for n in target)
    return [*chain.from_iterable(each), *before[target.stop]]


def _runs(pairs: Sequence[Markup], links: Links, source: range, target: range) -> dict[int, range]:
    """The words that each pair of tags goes around, by its start. The surest chooses first."""
    shares = {one.start: links[target.start : target.stop, one.start : one.end].sum(axis=1) for one in pairs}
    is_free, runs = np.ones(len(target), bool), {}
    for one in sorted(pairs, key=lambda one: -shares[one.start].max(initial=0)):
        is_whole = one.end - one.start == len(source)
        run = range(len(target)) if is_whole else _best_run(np.where(is_free, shares[one.start] - INSIDE, -np.inf))
        is_free[run] = False
        runs[one.start] = range(target.start + run.start, target.start + run.stop)
    return runs


def _best_run(gains: np.ndarray) -> range:
    """With the highest sum, by Kadane's method. It is empty only if every gain is minus infinity."""
    best, run, total, start = -np.inf, range(0), 0.0, 0
    for place, gain in enumerate(gains.tolist()):
        if total <= 0:
            total, start = 0, place
        total += gain
        if total > best:
            best, run = total, range(start, place + 1)
    return run


def _boundary(links: Links, cut: int, allowed: Sequence[int]) -> int:
    """Where the translation is best cut in two, so that its first part is from the source's first `cut` words."""
    leaning = links[:, :cut].sum(axis=1) - links[:, cut:].sum(axis=1)
    scores = np.r_[0, np.cumsum(leaning)]
    return max(allowed, key=scores.__getitem__)


def _inlines(items: Sequence[Item], words: Sequence[Word]) -> list[Inline]:
    """The space between two words goes after the tags that close, and before those that open."""
    gaps = iter([*(word.gap for word in words[1:]), ""])
    inlines, gap = [], ""
    for item in items:
        if isinstance(item, int):
            inlines += [Inline("text", gap), *(words[item].held or [Inline("text", words[item].text)])]
            gap = next(gaps)
        else:
            inline, side = item
            inlines += [Inline("text", "" if side == "before" else gap), inline]
            gap = "" if side == "after" else gap
    return joined(inlines)
