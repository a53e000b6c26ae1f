"""A shuffle that holds no list of all rows: a row's number is the encryption of its place.

Stored runs depend on this order, which is that of Grain's `index_shuffle`. Grain itself takes seconds to import.
"""

import numpy as np
from jaxtyping import Int

ROUNDS = 4
FEWEST_BITS = 16  # of the cipher's block
AT_ONCE = 2**FEWEST_BITS  # places
Numbers = Int[np.ndarray, " numbers"]


class Shuffle:
    """The `rows` without end, in another order each epoch. It is quickest if read in order."""

    def __init__(self, rows: range, seed: int) -> None:
        self._rows, self._seed = rows, seed
        self._known: dict[tuple[int, int], Numbers] = {}

    def __getitem__(self, place: int) -> int:
        epoch, index = divmod(place, len(self._rows))
        part, offset = divmod(index, AT_ONCE)
        if (epoch, part) not in self._known:
            self._known = {(epoch, part): _order(part * AT_ONCE, len(self._rows), (self._seed + epoch) % 2**32)}
        return self._rows[self._known[epoch, part][offset]]


def _order(first: int, count: int, seed: int) -> Numbers:
    """Of the places from `first` on. A number past the last row is encrypted again, until it is a row's."""
    # As in Grain, 4**n + 1 rows get a bit too few: in an epoch of those, one row comes twice and the last never.
    bits = max(FEWEST_BITS, (count - 2).bit_length())
    keys = _round_keys(seed)
    encrypted = _encrypt(np.arange(first, first + AT_ONCE), bits, keys)
    order = encrypted[: count - first]
    if count >= AT_ONCE:
        while (beyond := order >= count).any():
            order[beyond] = _encrypt(order[beyond], bits, keys)
        return order
    # Few rows need thousands of encryptions each, so each turn leaps over twice as many as the last. Rows stay put.
    leap = np.concatenate([np.arange(count), encrypted[count:]])
    while order.max() >= count:
        order = leap[order]
        leap = leap[leap]
    return order


def _encrypt(numbers: Numbers, bits: int, keys: list[int]) -> Numbers:
    """Simon (Beaulieu et al. 2013), on a block of at least so many bits."""
    half = (bits + 1) // 2
    mask = 2**half - 1
    halves = np.arange(2**half)
    by_1, by_8, by_2 = ((halves << turn | halves >> (half - turn)) & mask for turn in (1, 8, 2))
    mixed = (by_1 & by_8) ^ by_2
    left, right = numbers >> half & mask, numbers & mask
    for key in keys:
        left, right = right, left ^ mixed[right] ^ (key & mask)
    return left << half | right


def _round_keys(seed: int) -> list[int]:
    """What C++'s `std::seed_seq{seed}` generates, by [rand.util.seedseq] of its standard."""
    words = [0x8B8B8B8B] * ROUNDS

    def scrambled(word: int, factor: int) -> int:
        word %= 2**32
        return factor * (word ^ word >> 27)

    # Of four words, the two after word k are also the third and the second before it.
    for k, added in enumerate([1, 1 + seed, 2, 3]):
        drawn = scrambled(words[k] ^ words[k - 3] ^ words[k - 1], 1664525)
        words[k] = drawn + added
        words[k - 3] += drawn
        words[k - 2] += words[k]
    for k in range(ROUNDS):
        drawn = scrambled(words[k] + words[k - 3] + words[k - 1], 1566083941)
        words[k] = drawn - k
        words[k - 3] ^= drawn
        words[k - 2] ^= words[k]
    return [word % 2**32 for word in words]
