"""Which words of a source each word of its translation is from, by the decoder's cross-attention."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import regex
import scipy  # imports each of its parts when that is first used
from jaxtyping import Float

from tfm.data.tokenizers.multilingual import openings
from tfm.data.tokenizers.protocol import SPACE
from tfm.decoding.hypotheses import Hypotheses
from tfm.tasks.translate.network import SearchNetwork
from tfm.tasks.translate.segmenting import Parts

Links = Float[np.ndarray, "target source"]  # for each word of a translation, the share that is from each source word
_BYTE = regex.compile(r"<0x([0-9A-F]{2})>")
UNUSED = 0.1  # keeps a source word that no word is from, as an article may be, from drawing links
SAME_WORD = 1.0  # added to the link between two words that are written alike, as a share of that word's attention


@dataclass(frozen=True)
class Alignment:
    source: list[str]  # its words
    target: list[str]
    links: list[tuple[int, int]]  # a source word's number and a target word's, for each word of the target


class Written(NamedTuple):
    """A translation, by its `rank` among the hypotheses of each part; and the words of both sides."""

    parts: Parts
    found: list[Hypotheses]
    rank: int
    source: Sequence[str]
    target: Sequence[str]

    @property
    def pairs(self) -> list[tuple[list[int], list[int]]]:
        targets = (one.ids[self.rank, : one.lengths[self.rank]].tolist() for one in self.found)
        return list(zip(self.parts.ids, targets, strict=True))


def word_links(network: SearchNetwork, translations: Sequence[Written]) -> list[Links]:
    tokenizer, forced = network.tokenizer, len(openings(network.tokenizer)[1])
    attention = iter(network.attention([pair for one in translations for pair in one.pairs]))
    found = []
    for one in translations:
        blocks, sources, targets = [], [], []
        for source, target in one.pairs:
            end = len(target) - (target[-1] == tokenizer.end_id)
            blocks.append(next(attention)[forced:end, one.parts.opening : -1])
            sources += tokenizer.pieces(source[one.parts.opening : -1])
            targets += tokenizer.pieces(target[forced:end])
        if sources and targets and one.target:
            from_words = _overlaps(one.source, sources)
            from_words = from_words / np.maximum(from_words.sum(axis=0), 1e-9)
            links = _overlaps(one.target, targets) @ scipy.sparse.block_diag(blocks, format="csr") @ from_words.T
            found.append(_with_same_words(_sharpened(links.toarray()), one.source, one.target))
        else:
            found.append(np.zeros((len(one.target), len(one.source))))
    return found


def alignment_of(source: Sequence[str], target: Sequence[str], links: Links) -> Alignment:
    best = links.argmax(axis=1).tolist() if links.size else []
    return Alignment(list(source), list(target), [(word, place) for place, word in enumerate(best)])


def joined_alignments(alignments: Iterable[Any]) -> Alignment:
    whole = Alignment([], [], [])
    for part in alignments:
        whole.links.extend((len(whole.source) + word, len(whole.target) + place) for word, place in part.links)
        whole.source.extend(part.source)
        whole.target.extend(part.target)
    return whole


def _sharpened(attention: Links) -> Links:
    """Most heads look a little at every word, and at some words a lot whatever they write. Both are played down.

    Where there is no attention to go by, words are linked by their places.
    """
    targets, sources = (np.linspace(0, 1, count) for count in attention.shape)
    links = _shares(np.square(_shares(attention + 1e-7 * np.exp(-10 * np.abs(targets[:, None] - sources)))))
    return _shares(links / (links.sum(axis=0) + UNUSED))


def _with_same_words(links: Links, source: Sequence[str], target: Sequence[str]) -> Links:
    same = links * (np.array([word.lower() for word in target])[:, None] == [word.lower() for word in source])
    return _shares(links + SAME_WORD * same / np.maximum(same.sum(axis=1, keepdims=True), 0.05))


def _shares(links: Links) -> Links:
    return links / np.maximum(links.sum(axis=1, keepdims=True), 1e-9)


def _overlaps(words: Sequence[str], pieces: Sequence[str]) -> Any:
    """How many characters each word shares with each piece. Spaces do not count, so any tokenizer will do.

    If normalising changed the number of characters, the difference is spread evenly.
    """
    word_ends = np.cumsum([len("".join(word.split())) for word in words], dtype=float)
    piece_ends = np.cumsum(list(map(_characters, pieces)), dtype=float)
    piece_ends *= word_ends[-1] / max(piece_ends[-1], 1)
    ends = np.union1d(word_ends, piece_ends)
    sizes = np.diff(ends, prepend=0)
    owners = [np.searchsorted(some, ends - sizes / 2).clip(max=len(some) - 1) for some in (word_ends, piece_ends)]
    return scipy.sparse.csr_array((sizes, tuple(owners)), (len(words), len(pieces)))


def _characters(piece: str) -> int:
    if byte := _BYTE.fullmatch(piece):
        return int(byte[1][0] not in "89AB")  # the others continue a character
    return 1 if piece == "<unk>" else len("".join(piece.replace(SPACE, "").split()))
