"""Which texts ONNX Runtime computes together. It takes any shape, so the aims are little padding and busy cores."""

import heapq
import math
from collections.abc import Sequence

Row = list[int]  # the numbers of its texts
MOST_PADDING = 12  # tokens in a batch. Reading the weights once more, for another batch, costs about as much
JOINED_TOKENS = 48  # in a row of several texts, roughly. Attention costs the square of a row
MOST_JOINED = 64  # texts. Among more, enough have like lengths


def rows_of(lengths: Sequence[int], cores: int, may_join: bool) -> list[Row]:
    """A few short texts, as a server has, are dealt into rows of even length, as many for each core."""
    short = [n for n, length in enumerate(lengths) if length <= JOINED_TOKENS]
    if not may_join or len(lengths) > MOST_JOINED or len(short) < 2:
        return [[n] for n in range(len(lengths))]
    count = cores * math.ceil(sum(lengths[n] for n in short) / (cores * JOINED_TOKENS))
    heap: list[tuple[int, Row]] = [(0, []) for _ in range(min(count, len(short)))]
    for number in sorted(short, key=lengths.__getitem__, reverse=True):
        tokens, row = heap[0]
        heapq.heapreplace(heap, (tokens + lengths[number], [*row, number]))
    return [row for _, row in heap] + [[n] for n, length in enumerate(lengths) if length > JOINED_TOKENS]


def batches_of(rows: list[Row], lengths: Sequence[int], most_rows: int, most_tokens: int) -> list[list[Row]]:
    """Of rows of like length, each with its longest first. The largest come first, so that the cores end together."""

    def tokens(row: Row) -> int:
        return sum(lengths[number] for number in row)

    batches: list[list[Row]] = []
    longest = room = padding = 0
    for row in sorted(rows, key=tokens, reverse=True):
        padding += longest - tokens(row)
        if not room or padding > MOST_PADDING:
            longest, padding = tokens(row), 0
            room = min(most_rows, max(1, most_tokens // longest))
            batches.append([])
        batches[-1].append(row)
        room -= 1
    return sorted(batches, key=lambda batch: -len(batch) * tokens(batch[0]))
