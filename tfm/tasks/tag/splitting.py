"""Splits raw text into words as a file of tagged words was split."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice, pairwise
from typing import Any

from tfm.data.sentences import UNSPACED_LETTER, word_spans

MARK = "MARK"  # stands for the script of a combining mark
MOST_WORDS, LONGEST_WORD = 20_000, 20
# They stand alone in Korean that has been cut into morphemes, and never between the spaces of running text.
_PARTICLES = ("은", "는", "을", "를", "에")
_OWN_WORD = re.compile(
    f"{UNSPACED_LETTER.pattern}|[ー가-힣]"
)  # in a text with spans. Korean's particles follow with no space


class Word(str):
    """A word that knows the raw text that it is from, and where it starts there."""

    text: str
    start: int

    @classmethod
    def of(cls, text: str, start: int, end: int) -> "Word":
        word = cls(text[start:end])
        word.text, word.start = text, start
        return word


def words_between(text: str, edges: Collection[int]) -> tuple[Word, ...]:
    """Of a text whose entities have these `edges`. Where nothing shows that a word ends, each letter is one."""
    words = []
    for start, end in word_spans(text):
        cuts = [
            place
            for place in range(start + 1, end)
            if place in edges or (_OWN_WORD.search(text[place - 1 : place + 1]) and _may_cut(text, place))
        ]
        words += [Word.of(text, a, b) for a, b in pairwise([start, *cuts, end])]
    return tuple(words)


def learn_splitting(sentences: Iterable[Sequence[str]]) -> dict[str, Any]:
    """The arguments of a `Splitter` for these sentences, less those that are as usual."""
    words: Counter[str] = Counter()
    between: Counter[str] = Counter()  # neighbours of one script that are two words, and below, that are in one
    cuts: dict[str, list[int]] = {}
    for sentence in sentences:
        cuts |= _cut_words(sentence)
        words.update(sentence)
        between.update(_shared_script(a, b) for a, b in pairwise(sentence) if len(a) == len(b) == 1)
    inside: Counter[str] = Counter()
    parts: Counter[str] = Counter()
    for word, count in words.items():
        for start, end in word_spans(word):
            parts[word[start:end]] += count
            for a, b in pairwise(word[start:end]):
                inside[_shared_script(a, b)] += count
    characters = sorted(script for script in between if script and between[script] > 10 * inside[script])
    morphemes = 50 * sum(words[particle] for particle in _PARTICLES) > words.total()
    unspaced = [
        part
        for part, _ in parts.most_common()
        if _script(part[0]) not in characters
        and (UNSPACED_LETTER.match(part) or (morphemes and _script(part[0]) == "HANGUL"))
    ]
    blanks = sum(count for word, count in words.items() if not word.strip())
    found = {"characters": characters, "words": unspaced[:MOST_WORDS], "spaces": 20 * blanks > words.total()}
    found["cuts"] = dict(islice(((word, places) for word, places in cuts.items() if not words[word]), MOST_WORDS))
    return {name: value for name, value in found.items() if value}


def _cut_words(sentence: Sequence[str]) -> dict[str, list[int]]:
    """Those of a raw text that its spans have cut, as `Berlin` cuts `Berliner`; each with the places of its cuts."""
    starts = {word.start for word in sentence if isinstance(word, Word)}
    text = sentence[0].text if sentence and isinstance(sentence[0], Word) else ""
    found = {text[a:b]: [n - a for n in range(a + 1, b) if n in starts] for a, b in word_spans(text)}
    return {word: places for word, places in found.items() if places and not _OWN_WORD.search(word)}


class Splitter:
    """Cuts where `word_spans` does, and around each letter of the scripts that were tagged by `characters`.

    Kana, Thai and the like are cut where the script changes, and into the longest of the known `words`. With `spaces`,
    a space is a word too. `cuts` has the places at which some words are cut.
    """

    def __init__(
        self,
        characters: Collection[str] = (),
        words: Collection[str] = (),
        spaces: bool = False,
        cuts: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self._characters, self._words, self._spaces, self._cuts = set(characters), set(words), spaces, cuts or {}

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where each word starts and ends."""
        whole = word_spans(text)
        is_split = " " in text.strip() and 2 * sum(text[a:b] in self._words for a, b in whole) > len(whole)
        spans = []
        for start, end in whole:
            cuts = {0, end - start, *self._cuts_by_script(text[start:end]), *self._cuts.get(text[start:end], ())}
            if self._words and not is_split:
                cuts.update(self._cuts_around_words(text[start:end]))
            if text[start:end] in self._words:
                cuts = {0, end - start}
            spans += [(start + a, start + b) for a, b in pairwise(sorted(cuts))]
        if self._spaces:
            spans = sorted(spans + [(a, b) for (_, a), (b, _) in pairwise(spans) if text[a:b].isspace()])
        return spans

    def _cuts_by_script(self, run: str) -> Iterator[int]:
        last = run[0]  # that is no mark
        for place, character in enumerate(run[1:], 1):
            if _script(character) == MARK:
                if MARK in self._characters:
                    yield place
                continue
            scripts = {_script(last), _script(character)}
            changes = len(scripts) > 1 and UNSPACED_LETTER.search(last + character) and character != "ー"
            if changes or scripts & self._characters:
                yield place
            last = character

    def _cuts_around_words(self, run: str) -> Iterator[int]:
        """One known letter inside an unknown word is likely a part of it, unless it ends the run."""
        start, unknown = 0, False
        while start < len(run):
            ends = range(min(len(run), start + LONGEST_WORD), start, -1)
            end = next((end for end in ends if run[start:end] in self._words and _may_cut(run, end)), None)
            if end and _may_cut(run, start) and (not unknown or end - start > 1 or end == len(run)):
                yield from (start, end)
                start, unknown = end, False
            else:
                start, unknown = start + 1, _script(run[start]) == _script(run[start + 1 : start + 2] or " ")


def _may_cut(run: str, place: int) -> bool:
    return place == len(run) or _script(run[place]) != MARK


@cache
def _script(character: str) -> str:
    """Such as LATIN, DIGIT or KATAKANA. Empty for what is a word by itself in any text."""
    if unicodedata.category(character)[0] == "M":
        return MARK
    if len(word_spans(2 * character)) != 1:
        return ""
    name = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "")
    return name.replace("-", " ").partition(" ")[0]


def _shared_script(first: str, second: str) -> str:
    return _script(second) if _script(second) in (_script(first), MARK) else ""
