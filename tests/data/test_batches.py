import itertools

import grain
import numpy as np
import pytest

from tfm.data.datasets.batches import EMPTY_ROW, training_batches


class Numbers:
    def __len__(self):
        return 7

    def batch(self, rows, seeds):
        return np.stack([rows, seeds])


@pytest.mark.parametrize("size", [1, 3])
def test_the_slices_of_two_processes_make_the_batch_of_one(size):
    def batches(multiple, *share):
        return list(itertools.islice(training_batches(Numbers(), size, multiple, 5, 2, *share), 9))

    halves = [np.hstack(pair) for pair in zip(batches(4, 0, 2), batches(4, 1, 2), strict=True)]
    np.testing.assert_array_equal([batch[:, batch[0] != EMPTY_ROW] for batch in halves], batches(1))
    endless = grain.MapDataset.range(7).shuffle(5).repeat()
    assert np.hstack(batches(1))[0].tolist() == [endless[n] for n in range(2 * size, 11 * size)]
