"""Runs windows in a fixed set of shapes, so that a server's callers never wait for the compiler."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from tfm.data.datasets.batches import evaluation_batches
from tfm.data.datasets.windows import SHORTEST_ROW, RowShape, Window, WindowBatch, WindowRows, power_of_two
from tfm.data.tokenizers.protocol import Segment
from tfm.inference.batching import ByRows, Start
from tfm.inference.buckets import Buckets
from tfm.inference.network import require_no_nan
from tfm.runtime.devices import Params, replicated
from tfm.runtime.target import Target

CPU_TOKENS, ACCELERATOR_TOKENS = 384, 8192  # on each device in one call, unless a single row has more
TOKENS_AN_INDEX = 8  # in a row of texts that are each read at one index


class SteadyRunner:
    """The first use of a program compiles it for all the shapes. `longest` is the most tokens in a segment."""

    def __init__(self, params: Params, longest: int) -> None:
        self._target = Target.here()
        self._buckets = Buckets(max(SHORTEST_ROW, power_of_two(longest)), SHORTEST_ROW)
        self._on_all, self._on_first = replicated(params, self._target), replicated(params, self._target.first)
        self._compiled: set[tuple[Any, ...]] = set()

    def __call__(
        self, program: ByRows, fixed: Sequence[Any], windows: Sequence[Window], at_each_token: bool
    ) -> list[np.ndarray]:
        """As `run_windows`. Unless it is read `at_each_token`, a segment has one index."""
        start = partial(program.start, *fixed)
        parts = [_by_segment(window) for window in windows]
        singles = [single for some in parts for single in some]
        if singles and (program, *fixed) not in self._compiled:
            self._compile(start, singles[0], at_each_token)
            self._compiled.add((program, *fixed))

        started = []
        for length, numbers in self._buckets.by_length([single.segments[0].ids for single in singles]).items():
            rows = WindowRows([singles[number] for number in numbers], shape=_row_shape(length, at_each_token))
            started.append((numbers, rows, [self._started(start, batch) for batch in self._batches(rows)]))
        found: dict[int, np.ndarray] = {}
        for numbers, rows, results in started:
            found.update(zip(numbers, rows.unpack([row for result in results for row in result()]), strict=True))
        outputs = (require_no_nan(found[number]) for number in range(len(singles)))
        return [np.concatenate(list(islice(outputs, len(some)))) for some in parts]

    def _compile(self, start: Start, example: Window, at_each_token: bool) -> None:
        """On one token of the `example`, since an ELMo's ids are not shaped as the others' are."""
        window = Window([Segment(example.ids[:1], [0], [0], summary=0)], [0])
        for length in self._buckets.lengths:
            rows = WindowRows([window], shape=_row_shape(length, at_each_token))
            for size in self._sizes(length):
                self._started(start, next(evaluation_batches(rows, size, 1)))()

    def _sizes(self, length: int) -> list[int]:
        """The rows that a batch may have. A lone row goes to the first device.

        A CPU pays for each spare row, and for each call, so the commonest rows get every size that it may need.
        """
        is_cpu = self._target.platform == "cpu"
        most = max(1, (CPU_TOKENS if is_cpu else ACCELERATOR_TOKENS) // length)
        on_each = range(1, most + 1) if is_cpu and length == SHORTEST_ROW else Buckets(most, 1, factor=4).lengths
        return sorted({1, *(rows * self._target.count for rows in on_each)})

    def _batches(self, rows: WindowRows) -> Iterator[WindowBatch]:
        """Each is the smallest that holds all the rest, or else the largest."""
        first, sizes = 0, self._sizes(rows.row_tokens)
        while first < len(rows):
            size = next((size for size in sizes if size >= len(rows) - first), sizes[-1])
            yield from evaluation_batches(rows, size, 1, starts=[first])
            first += size

    def _started(self, start: Start, batch: WindowBatch) -> Any:
        return start(self._on_first if len(batch.valid) == 1 else self._on_all, batch)


def _row_shape(length: int, at_each_token: bool) -> RowShape:
    return RowShape(length, length if at_each_token else length // TOKENS_AN_INDEX)


def _by_segment(window: Window) -> list[Window]:
    """Several segments, such as choices, could make a row of any length. Each is read at its summary."""
    return [window] if len(window.segments) == 1 else [Window.of_summaries([one]) for one in window.segments]
