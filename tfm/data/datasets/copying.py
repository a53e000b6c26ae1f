"""An augmentation that teaches a translator to copy a placeholder, and to use a term that it is given.

In some pairs, a word and its translation both become one of the `MARKS`. In others, the source's word gives way to the
target's own, between `TERM_START` and `TERM_END` (Dinu et al. 2019, Song et al. 2019).
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tfm.data.datasets.alignment import translation_table
from tfm.data.datasets.store import Sequences, cached
from tfm.data.markup.literals import MARKS, TERM_END, TERM_START
from tfm.data.sentences import UNSPACED, UNSPACED_LETTER
from tfm.data.tokenizers.protocol import SPACE, TranslatorTokenizer
from tfm.runtime.paths import Path

StoredPair = tuple[Any, Any]  # the ids of a source and of its target
LEAST_LINK = 0.1  # between the two words, as a share of the links of their pieces
OF_MARKS, MADE_UP = 0.3, 0.3  # shares of the words that are replaced, and of the terms among them
MOST_WORDS = 3  # that are replaced in one pair
COMMONEST = 40  # pieces of the targets, which make no terms


class Copying(NamedTuple):
    share: float  # of the pairs
    links: sparse.csr_array  # how strongly each piece and each other translate one another
    is_letters: np.ndarray  # of each piece
    starts_word: np.ndarray
    has_space: np.ndarray
    is_common: np.ndarray
    marks: list[list[int]]  # the id of each, without and with a space before it
    term_starts: list[int]
    term_end: int

    @classmethod
    def of(
        cls,
        share: float,
        tokenizer: TranslatorTokenizer,
        sources: Sequences,
        targets: Sequences,
        cache: Path,
        key: list,
    ) -> "Copying | None":
        """None for a vocabulary that lacks the marks. `key` is that of the pairs in the `cache`."""
        pieces = tokenizer.pieces(range(len(tokenizer)))
        ids = {piece: id for id, piece in enumerate(pieces)}
        if SPACE + TERM_START not in ids:
            return None

        def build(folder: Path) -> None:
            sparse.save_npz(str(folder / "links.npz"), translation_table(sources, targets, len(pieces)).tocsr())

        links = sparse.csr_array(sparse.load_npz(str(cached(cache, "links", key, build) / "links.npz")))
        is_letters = np.array([piece.removeprefix(SPACE).isalnum() for piece in pieces])
        has_space = np.array([piece.startswith(SPACE) for piece in pieces])
        is_unspaced = np.array([bool(UNSPACED.match(piece) or UNSPACED_LETTER.match(piece)) for piece in pieces])
        counts = np.bincount(targets.values[:: len(targets.values) // 2**22 + 1], minlength=len(pieces))
        is_common = np.isin(
            np.arange(len(pieces)), np.argsort(-counts)[: min(COMMONEST, np.count_nonzero(counts) // 20)]
        )
        marks = [[ids[mark], ids[SPACE + mark]] for mark in (*MARKS, TERM_START)]
        starts_word = has_space | is_unspaced | ~is_letters
        return cls(share, links, is_letters, starts_word, has_space, is_common, marks[:-1], marks[-1], ids[TERM_END])

    @property
    def mark_ids(self) -> list[int]:
        return [*(id for ids in self.marks for id in ids), *self.term_starts, self.term_end]

    def __call__(self, row: list[StoredPair], seed: int, capacity: tuple[int, int]) -> list[StoredPair]:
        """A function of the row and its seed. If the row has no room for a term, another of its pairs sits it out."""
        rng = np.random.default_rng([seed, len(MARKS)])
        chosen = np.flatnonzero(rng.random(len(row)) < self.share).tolist()
        if not chosen:
            return row
        new = [self._altered(pair, rng) if number in chosen else pair for number, pair in enumerate(row)]
        others = sorted(set(range(len(row))) - set(chosen), key=lambda number: len(row[number][0]))
        for left_out in None, *others:
            kept = [pair for number, pair in enumerate(new) if number != left_out]
            if all(sum(map(len, side)) <= most for side, most in zip(zip(*kept, strict=True), capacity, strict=True)):
                return kept
        return row

    def _altered(self, pair: StoredPair, rng: np.random.Generator) -> StoredPair:
        source, target = (ids.tolist() for ids in pair)
        aligned = self._aligned(source, target)
        count = min(len(aligned), rng.geometric(0.6), MOST_WORDS)
        picked = sorted(aligned[number] for number in rng.choice(len(aligned), count, replace=False)) if count else []
        sources, targets = [[id] for id in source], [[id] for id in target]
        first_mark = rng.integers(len(MARKS)) if rng.random() < 0.5 else 0
        for number, ((start, end), (target_start, target_end)) in enumerate(picked):
            spaced, target_spaced = (int(self.has_space[id]) for id in (source[start], target[target_start]))
            if rng.random() < OF_MARKS:
                mark = self.marks[(first_mark + number) % len(MARKS)]
                read, written = [mark[spaced]], [mark[target_spaced]]
            else:
                is_made_up = rng.random() < MADE_UP
                written = self._made_up(target_spaced, rng) if is_made_up else target[target_start:target_end]
                read = [self.term_starts[spaced], *written, self.term_end]
            sources[start:end] = [read] + [[]] * (end - start - 1)
            targets[target_start:target_end] = [written] + [[]] * (target_end - target_start - 1)
        return [id for ids in sources for id in ids], [id for ids in targets for id in ids]

    def _made_up(self, has_space: int, rng: np.random.Generator) -> list[int]:
        """A word of random pieces, which can only be copied."""
        firsts, others = (np.flatnonzero(self.is_letters & (self.has_space == wanted)) for wanted in (has_space, 0))
        return [*rng.choice(firsts, 1).tolist(), *rng.choice(others, rng.integers(3)).tolist()]

    def _aligned(self, source: list[int], target: list[int]) -> list[tuple[tuple[int, int], tuple[int, int]]]:
        """The spans of words that are each other's best link. Neither is spelled in bytes, or is punctuation."""
        sources, targets = self._words(source), self._words(target)
        links = np.zeros((len(target), len(source)))
        for place, id in enumerate(target):
            own = slice(*self.links.indptr[id : id + 2])
            links[place] = self.links.data[own] @ (self.links.indices[own, None] == source)
        links = np.add.reduceat(np.add.reduceat(links, [a for a, _ in targets]), [a for a, _ in sources], axis=1)
        links /= [[end - start] for start, end in targets]
        found = []
        for word, (start, end) in enumerate(targets):
            best = int(links[word].argmax())
            is_mutual = links[word, best] > LEAST_LINK and links[:, best].argmax() == word
            ids = [*target[start:end], *source[slice(*sources[best])]]
            if is_mutual and self.is_letters[ids].all() and not self.is_common[target[start:end]].all():
                found.append((sources[best], (start, end)))
        return found

    def _words(self, ids: list[int]) -> list[tuple[int, int]]:
        is_start = self.starts_word[ids] | ~np.roll(self.is_letters[ids], 1)
        starts = [0, *(1 + np.flatnonzero(is_start[1:])).tolist()]
        return list(zip(starts, [*starts[1:], len(ids)], strict=True))
