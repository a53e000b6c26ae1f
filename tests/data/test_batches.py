import itertools

import numpy as np
import pytest

from tfm.data.datasets.batches import EMPTY_ROW, Mixture, training_batches
from tfm.data.datasets.shuffle import AT_ONCE, Shuffle


class Numbers:
    def __init__(self, count=7):
        self.count = count

    def __len__(self):
        return self.count

    def batch(self, rows, seeds):
        return np.stack([rows, seeds])


@pytest.mark.parametrize("size", [1, 3])
def test_the_slices_of_two_processes_make_the_batch_of_one(size):
    def batches(multiple, *share):
        return list(itertools.islice(training_batches(Numbers(), size, multiple, 5, 2, *share), 9))

    halves = [np.hstack(pair) for pair in zip(batches(4, 0, 2), batches(4, 1, 2), strict=True)]
    np.testing.assert_array_equal([batch[:, batch[0] != EMPTY_ROW] for batch in halves], batches(1))


def rows_of(count, seed, start, steps=2, **options):
    batches = training_batches(Numbers(count), 4, 1, seed, start, **options)
    return np.hstack(list(itertools.islice(batches, steps)))[0].tolist()


# Computed with Grain 0.2.19, whose order stored runs have.
@pytest.mark.parametrize(
    ("count", "seed", "start", "rows"),
    [
        (1, 0, 0, [0, 0, 0, 0, 0, 0, 0, 0]),
        (7, 5, 0, [4, 0, 5, 3, 1, 6, 2, 2]),
        (7, 2**32 - 1, 1, [0, 4, 6, 0, 4, 6, 2, 5]),
        (1000, 0, 249, [593, 816, 863, 568, 733, 7, 614, 179]),
        (2**16, 1, 16383, [40366, 58762, 22918, 5562, 54538, 39603, 21939, 9839]),
        (2**16 + 1, 1, 16383, [40366, 58762, 22918, 5562, 46990, 54538, 39603, 21939]),
        (100_000, 2, 16383, [36779, 24725, 3278, 45152, 9764, 62269, 44965, 94040]),
        (2**18 + 1, 3, 65535, [78655, 86077, 99433, 88599, 42407, 156811, 47361, 260461]),
        (10**9, 4, 10**8, [507572404, 443923789, 118669087, 52925090, 77903571, 8753626, 233241073, 164093692]),
    ],
)
def test_a_stored_run_keeps_the_order_of_its_rows(count, seed, start, rows):
    assert rows_of(count, seed, start) == rows


def test_a_stored_run_of_several_corpora_keeps_the_order_of_its_rows():
    rows = rows_of(30, 5, 2, steps=4, mixture=Mixture("ab", [0, 3, 30], [1, 2]))
    assert rows == [11, 2, 13, 18, 2, 19, 4, 1, 24, 14, 0, 6, 20, 2, 15, 9]


@pytest.mark.parametrize("count", [2, 300, AT_ONCE - 1, AT_ONCE + 300])
def test_an_epoch_has_each_row_once(count):
    rows = range(10, 10 + count)
    shuffle = Shuffle(rows, 3)
    assert sorted(shuffle[place] for place in range(count, 2 * count)) == list(rows)
