"""Pairs that may harm a translator: duplicates, untranslated copies, and pairs of very unequal length."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate

import numpy as np

from tfm.data.chunks import chunked
from tfm.data.datasets.bitext import Bitext
from tfm.data.datasets.store import cached
from tfm.data.readers.pairs import Pair, SeveralCorpora, corpora_of
from tfm.runtime.console import counted, say
from tfm.runtime.paths import Path

SOUND, DUPLICATE, COPY, UNEQUAL = range(4)
NOUNS = {DUPLICATE: "duplicate", COPY: "untranslated copy", UNEQUAL: "pair of very unequal length"}
PLURALS = {DUPLICATE: "duplicates", COPY: "untranslated copies", UNEQUAL: "pairs of very unequal length"}
# A pair's lengths are unequal if their ratio is this many times its corpus's usual ratio, either way. Some bytes are
# added to both, since a short phrase may well have a long translation.
MOST_RATIO, ADDED_BYTES = 3, 10
AT_ONCE = 2**16


class Noise:
    """The corpus is examined when that is first needed. A fault for each pair stays on disk, as the tokens do."""

    def __init__(self, corpus: Bitext, cache: Path) -> None:
        self._corpus, self._cache = corpus, cache

    @cached_property
    def _folder(self) -> Path:
        corpus = self._corpus
        return cached(self._cache, "survey", ["noise", corpus.digest, corpus.sizes], lambda to: _build(to, corpus))

    def report(self, dropped: bool) -> None:
        found = json.loads((self._folder / "facts.json").read_text())
        for fault, count, (source, target) in found:
            noun = NOUNS[fault] if count == 1 else PLURALS[fault]
            say(f"{'dropped' if dropped else 'found'} {count:,} {noun}, such as {source!r} -> {target!r}")
        if found and not dropped:
            total = sum(count for _, count, _ in found)
            say(f"--clean drops {'that' if total == 1 else 'these'} {counted(total, 'pair')}")

    def cleaned(self) -> Iterable[Pair]:
        faults = np.asarray(np.memmap(self._folder / "faults", np.uint8, "r"))
        corpora, starts = corpora_of(self._corpus.pairs), accumulate(self._corpus.sizes, initial=0)
        parts = [_Cleaned(pairs, faults[start:]) for pairs, start in zip(corpora, starts, strict=False)]
        return parts[0] if len(parts) == 1 else SeveralCorpora(parts)


class _Cleaned:
    def __init__(self, pairs: Iterable[Pair], faults: np.ndarray) -> None:
        self._pairs, self._faults = pairs, faults

    def __str__(self) -> str:
        return f"what --clean leaves of {self._pairs}"

    def __iter__(self) -> Iterator[Pair]:
        """Empty pairs pass, to be counted."""
        faults = iter(self._faults)
        return (pair for pair in self._pairs if not all(pair) or next(faults, SOUND) == SOUND)


def _build(folder: Path, corpus: Bitext) -> None:
    total = sum(corpus.sizes)
    faults = np.memmap(folder / "faults", np.uint8, "w+", shape=total)
    ratios = np.memmap(folder / "ratios", np.float32, "w+", shape=total)
    hashes = np.memmap(folder / "hashes", ">u8", "w+", shape=(total, 2))  # each with its pair's number
    done = 0
    for pairs in chunked(filter(all, corpus.pairs), 1024):
        part = slice(done, done + len(pairs))
        if part.stop > total:  # a file has grown, which its reader says at the end of the pass
            continue
        faults[part] = [COPY if _plain(source) == _plain(target) else SOUND for source, target in pairs]
        ratios[part] = [math.log(_size(source) / _size(target)) for source, target in pairs]
        hashes[part, 0] = np.frombuffer(b"".join(map(_hash, pairs)), ">u8")
        hashes[part, 1] = np.arange(part.start, part.stop)
        done = part.stop
    for start, size in zip(accumulate(corpus.sizes, initial=0), corpus.sizes, strict=False):
        _mark_unequal(faults[start : start + size], ratios[start : start + size])
    _mark_duplicates(faults, hashes)
    faults.flush()
    for name in "ratios", "hashes":
        (folder / name).unlink()
    (folder / "facts.json").write_text(json.dumps(_summary(faults, filter(all, corpus.pairs))))


def _plain(text: str) -> str:
    return "".join(text.casefold().split())


def _size(text: str) -> int:
    return len(text.encode()) + ADDED_BYTES


def _hash(pair: Pair) -> bytes:
    return hashlib.blake2b("\0".join(pair).encode(), digest_size=8).digest()


def _mark_unequal(faults: np.ndarray, log_ratios: np.ndarray) -> None:
    usual = np.median(log_ratios[:: len(log_ratios) // AT_ONCE + 1])
    for start in range(0, len(faults), AT_ONCE):
        part = slice(start, start + AT_ONCE)
        faults[part][(np.abs(log_ratios[part] - usual) > math.log(MOST_RATIO)) & (faults[part] == SOUND)] = UNEQUAL


def _mark_duplicates(faults: np.ndarray, hashes: np.ndarray) -> None:
    """Sorted as bytes, in place, equal pairs stand together with the earliest first."""
    hashes.view("S16").reshape(-1).sort()
    for start in range(0, len(hashes), AT_ONCE):
        keys, numbers = hashes[start : start + AT_ONCE + 1].T
        faults[numbers[1:][keys[1:] == keys[:-1]]] = DUPLICATE


def _summary(faults: np.ndarray, pairs: Iterable[Pair]) -> list[tuple[int, int, list[str]]]:
    """Each kind of fault that there is, with its count and the start of its first example."""
    parts = (faults[start : start + AT_ONCE] for start in range(0, len(faults), AT_ONCE))
    counts = np.sum([np.bincount(part, minlength=UNEQUAL + 1) for part in parts], axis=0)
    wanted, examples = [fault for fault in NOUNS if counts[fault]], {}
    for fault, pair in zip(np.asarray(faults), pairs, strict=True):
        if fault != SOUND and fault not in examples:
            examples[int(fault)] = [text if len(text) <= 60 else text[:57] + "..." for text in pair]
        if len(examples) == len(wanted):
            break
    return [(fault, int(counts[fault]), examples[fault]) for fault in wanted]
