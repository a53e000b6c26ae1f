"""From sentence pairs to packed rows: survey the text, hold some out, tokenise and pack."""

import hashlib
import heapq
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt32

from tfm.data.chunks import chunked_by_size
from tfm.data.datasets.batches import EMPTY_ROW
from tfm.data.datasets.copying import Copying
from tfm.data.datasets.packing import write_plan
from tfm.data.datasets.store import Sequences, SequenceWriter, cached, kept, remembered
from tfm.data.readers.pairs import AlignedFiles, Pair, PairsTable, corpora_of, located
from tfm.data.readers.text import LONGEST_INPUT, text_hash
from tfm.data.tokenizers.protocol import TranslatorTokenizer
from tfm.errors import UserError
from tfm.runtime.console import counted, say, warn
from tfm.runtime.paths import Path
from tfm.tokens import Tokens

HELD_OUT_SHARE = 20  # at most one source sentence in this many
SHORTEST_ROW = 48
MOST_UNKNOWN = 0.01  # of the tokens, with no warning
CHUNK_CHARACTERS = 2**20  # that are tokenised at once


@dataclass(frozen=True)
class Bitext:
    """The pairs with text on both sides, less those whose source hashes below `held_out_below`."""

    name: str
    pairs: Iterable[Pair]
    digest: str
    sizes: list[int]  # of each corpus that it is made of, before any pair is held out
    empty: int
    sample: list[Pair]
    held_out_below: int = 0

    def __iter__(self) -> Iterator[Pair]:
        return filter(self.keeps, self.pairs)

    def keeps(self, pair: Pair) -> bool:
        return all(pair) and not (self.held_out_below and text_hash(pair[0]) < self.held_out_below)

    def first(self, is_meant: Callable[[Pair], bool]) -> str:
        """The end of a warning: the first such pair, and its line if the pairs are a file's own."""
        are_files = all(isinstance(part, AlignedFiles | PairsTable) for part in corpora_of(self.pairs))
        for name, line, pair in located(self.pairs):
            if is_meant(pair):
                place = f"{name}, line {line}: " if are_files else ""
                return f"; the first is {place}{pair[0][:60]!r} -> {pair[1][:60]!r}"
        return ""


def survey_pairs(pairs: Iterable[Pair], sample_size: int, hold_out: bool = False, cache: Path | None = None) -> Bitext:
    """Reads all of `pairs`, so that any fault in them shows now, and samples one pair for each of some sources.

    The sample is the sources with the lowest hashes. Holding it out takes all pairs with those sources from the corpus.
    """
    key = ["pairs", sample_size, hold_out]
    digest, sizes, empty, sample, below = remembered(cache, pairs, key, lambda: _sample(pairs, sample_size, hold_out))
    return Bitext(str(pairs), pairs, digest, sizes, empty, [(source, target) for source, target in sample], below)


def _sample(pairs: Iterable[Pair], sample_size: int, hold_out: bool) -> tuple[str, list[int], int, list[Pair], int]:
    corpora = corpora_of(pairs)
    digest, sizes, empty = hashlib.sha256(), [0] * len(corpora), 0
    capacity = sample_size * HELD_OUT_SHARE if hold_out else sample_size
    lowest: dict[int, Pair] = {}
    negated: list[int] = []
    for number, pair in ((number, pair) for number, corpus in enumerate(corpora) for pair in corpus):
        if not all(pair):
            empty += 1
            continue
        sizes[number] += 1
        digest.update("\0".join((*pair, "")).encode())
        key = text_hash(pair[0])
        if key not in lowest:
            lowest[key] = pair
            heapq.heappush(negated, -key)
            if len(lowest) > capacity:
                del lowest[-heapq.heappop(negated)]
    if 0 in sizes:
        raise UserError(f"no pair in {corpora[sizes.index(0)]} has text on both sides: the data is empty")
    keys = sorted(lowest)
    if not hold_out:
        return digest.hexdigest()[:20], sizes, empty, [lowest[key] for key in keys], 0
    if len(keys) == 1:
        raise UserError(f"there is one source sentence in {pairs}, so none can be held out; check the line ends")
    keys = keys[: max(1, len(keys) // HELD_OUT_SHARE)]
    return digest.hexdigest()[:20], sizes, empty, [lowest[key] for key in keys], keys[-1] + 1


def warn_of_overlap(corpus: Bitext, valid: Bitext, cache: Path | None = None) -> None:
    """If a source of the `valid` pairs, which the user gave, is one of the `corpus` to train on."""

    def shared_sources() -> list[int]:
        sources = {text_hash(source) for source, _ in valid}
        return sorted(sources.intersection(text_hash(source) for source, _ in corpus))

    if shared := set(kept(cache, ["overlap", corpus.digest, valid.digest], shared_sources)):
        count = sum(text_hash(source) in shared for source, _ in valid)
        warn(
            f"{count:,} of the {counted(sum(valid.sizes), 'validation pair')} have a source that is also trained on, "
            f"so scores will be too good{valid.first(lambda pair: all(pair) and text_hash(pair[0]) in shared)}"
        )


class PairBatch(NamedTuple):
    source: Tokens
    target: Tokens  # what the decoder reads: <s>, then the sentence
    labels: Int[np.ndarray, "batch length"]  # what it should write: the sentence, then </s>
    seeds: UInt32[np.ndarray, " batch"]


class PairRows:
    """Packed pairs. Segment N of a source row is translated by segment N of its target row.

    With `apart`, the corpora that `corpus` is made of share no row. The ids of `prefix` stand before each source. A
    share of the pairs teach `copying`.
    """

    def __init__(
        self,
        corpus: Bitext,
        tokenizer: TranslatorTokenizer,
        max_length: int,
        cache: Path,
        apart: bool = False,
        prefix: Sequence[int] = (),
        copying: float = 0.0,
    ) -> None:
        key = [corpus.digest, corpus.held_out_below, tokenizer.digest, max_length, apart and corpus.sizes, list(prefix)]
        folder = cached(cache, "pairs", key, lambda to: _build(to, corpus, tokenizer, max_length, apart, prefix))
        self.cache, self.key = cache, key
        self.sources, self.targets, self.plan = (Sequences(folder / name) for name in ("source", "target", "plan"))
        self.statistics = json.loads((folder / "facts.json").read_text())
        self.source_length, self.row_tokens = self.statistics["row_lengths"]
        self.tokens = len(self.targets.values)
        self.copying = Copying.of(copying, tokenizer, self.sources, self.targets, cache, key) if copying else None
        self._start_id = tokenizer.start_id
        self._first_empty = corpus.first(lambda pair: not all(pair)) if corpus.empty else ""
        first_long = self.statistics["first_long"]
        self._first_long = corpus.first(lambda pair: _hash(pair) == first_long) if first_long else ""

    def __len__(self) -> int:
        return len(self.plan)

    def batch(self, rows: np.ndarray, seeds: np.ndarray) -> PairBatch:
        members: list[list[int]] = [[] if row == EMPTY_ROW else self.plan[row].tolist() for row in rows]
        pairs: list[Any] = [[(self.sources[i], self.targets[i]) for i in row] for row in members]
        if self.copying:
            capacity = self.source_length, self.row_tokens
            pairs = [self.copying(row, seed, capacity) for row, seed in zip(pairs, seeds.tolist(), strict=True)]
        source = Tokens.pack([[source for source, _ in row] for row in pairs], self.source_length)
        labels = Tokens.pack([[target for _, target in row] for row in pairs], self.row_tokens)
        shifted = np.where(labels.positions == 0, self._start_id, np.roll(labels.ids, 1, axis=1))
        return PairBatch(source, labels._replace(ids=shifted), labels.ids, seeds)

    def report(self, name: str, empty: int) -> None:
        tokens = len(self.sources.values) + self.tokens
        unknown, spelled = (self.statistics[kind] / tokens for kind in ("unknown", "bytes"))
        say(
            f"{name}: {counted(len(self.sources), 'pair')}, {len(self.sources.values):,} source and {self.tokens:,} "
            f"target tokens, {unknown:.2%} unknown and {spelled:.2%} spelled in bytes"
        )
        if unknown > MOST_UNKNOWN:
            warn(f"{name}: the vocabulary cannot spell this text; start from a model of its languages")
        if empty:
            warn(f"{name}: skipped {counted(empty, 'empty pair')} (no text on one side or both){self._first_empty}")
        if too_long := self.statistics["too_long"]:
            warn(
                f"{name}: skipped {counted(too_long, 'pair')} too long for --max-length {self.statistics['max_length']}"
                f"{self._first_long}"
            )


def _build(
    folder: Path, corpus: Bitext, tokenizer: TranslatorTokenizer, max_length: int, apart: bool, prefix: Sequence[int]
) -> None:
    too_long, longest, counts = 0, [0, 0], np.zeros(len(tokenizer), np.int64)
    first_long = None
    written, starts = 0, []
    with SequenceWriter(folder / "source") as sources, SequenceWriter(folder / "target") as targets:
        for part in corpora_of(corpus.pairs) if apart else [corpus.pairs]:
            starts.append(written)
            for chunk in chunked_by_size(filter(corpus.keeps, part), _characters, CHUNK_CHARACTERS):
                fitting = _encoded(chunk, tokenizer, max_length, prefix)
                if not too_long and len(fitting) < len(chunk):
                    long_pairs = (pair for pair in chunk if not _encoded([pair], tokenizer, max_length, prefix))
                    first_long = _hash(next(long_pairs))
                too_long += len(chunk) - len(fitting)
                written += len(fitting)
                for side, writer in enumerate((sources, targets) if fitting else ()):
                    sequences = [[*pair[side], tokenizer.end_id] for pair in fitting]
                    writer.extend(sequences)
                    longest[side] = max(longest[side], *map(len, sequences))
                    counts += np.bincount(np.concatenate(sequences), minlength=len(counts))
    if not counts.any():
        raise UserError(f"every pair in {corpus.name} is too long for --max-length {max_length}; raise it")
    sides = [Sequences(folder / name) for name in ("source", "target")]
    row_lengths = _row_lengths(longest, [len(side.values) for side in sides])

    def lengths(examples: np.ndarray) -> np.ndarray:
        return np.stack([side.lengths(examples) for side in sides], 1)

    statistics = {
        "first_rows": write_plan(folder / "plan", written, lengths, row_lengths, starts),
        "row_lengths": row_lengths,
        "longest": longest,
        "max_length": max_length,
        "too_long": too_long,
        "first_long": first_long,
        "unknown": int(counts[tokenizer.ids_of("unknown")].sum()),
        "bytes": int(counts[tokenizer.ids_of("byte")].sum()),
    }
    (folder / "facts.json").write_text(json.dumps(statistics))


def _hash(pair: Pair) -> int:
    return text_hash("\0".join(pair))


def _characters(pair: Pair) -> int:
    return len(pair[0]) + len(pair[1])


def _encoded(
    pairs: list[Pair], tokenizer: TranslatorTokenizer, max_length: int, prefix: Sequence[int]
) -> list[tuple[list[int], ...]]:
    """Those that fit. One that is far too long is not even tokenised."""
    pairs = [pair for pair in pairs if _characters(pair) <= LONGEST_INPUT]
    sources = tokenizer.encode_all([source for source, _ in pairs])
    targets = tokenizer.encode_targets([target for _, target in pairs])
    encoded = (([*prefix, *source], target) for source, target in zip(sources, targets, strict=True))
    return [pair for pair in encoded if max(map(len, pair)) < max_length]


def _row_lengths(longest: list[int], totals: list[int]) -> list[int]:
    """As short as the longest sentences allow, since attention costs the square, and in the ratio of the two sides."""
    shares = np.array(totals) / max(totals)
    scale = min(max(SHORTEST_ROW, *(longest / shares)), 2 * max(SHORTEST_ROW, *longest))
    return [8 * math.ceil(max(most, round(scale * share)) / 8) for most, share in zip(longest, shares, strict=True)]
