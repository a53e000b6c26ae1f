"""Random numbers for many rows at once, each a hash of (row seed, item, purpose, place) and of nothing else."""

import zlib
from typing import Any

import numpy as np


class RandomStream:
    """One stream for each seed. `items` tells apart the streams that share a seed, such as a row's examples."""

    def __init__(self, seeds: np.ndarray, items: np.ndarray) -> None:
        self._seeds, self._items = seeds, items
        self._keys = _mix(seeds.astype(np.uint64) << np.uint64(32) | items.astype(np.uint64))

    def __getitem__(self, some: np.ndarray) -> "RandomStream":
        return RandomStream(self._seeds[some], self._items[some])

    def uniform(self, purpose: str, count: int | None = None) -> np.ndarray:
        """In [0, 1): one for each stream, or a row of `count`."""
        drawn = _draw(self._keys[:, None], purpose, np.arange(count or 1))
        return drawn if count else drawn[:, 0]

    def below(self, purpose: str, limit: Any, count: int | None = None) -> np.ndarray:
        return (self.uniform(purpose, count) * limit).astype(np.int64)

    def uniform_at(self, purpose: str, streams: np.ndarray, places: np.ndarray) -> np.ndarray:
        """`uniform(purpose, count)[streams, places]`, without drawing the others."""
        return _draw(self._keys[streams], purpose, places)


def _draw(keys: np.ndarray, purpose: str, places: np.ndarray) -> np.ndarray:
    counters = places.astype(np.uint64) + np.uint64(zlib.crc32(purpose.encode()) << 32)
    bits = _mix(keys + counters * np.uint64(0x9E3779B97F4A7C15))
    bits >>= np.uint64(11)
    return bits.view(np.int64) * 2.0**-53


def _mix(bits: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64, in place."""
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits
