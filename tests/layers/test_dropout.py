import numpy as np
import pytest

from tfm.layers.dropout import dropout

ONES = np.ones((8, 256, 128), np.float32)
SEEDS = np.arange(8, dtype=np.uint32)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_it_drops_at_the_rate_and_keeps_the_mean(rate):
    result = np.asarray(dropout(ONES, rate, SEEDS, ("here",)))
    assert (result == 0).mean() == pytest.approx(rate, abs=0.004)
    assert result.mean() == pytest.approx(1, abs=0.01)


def test_masks_are_uncorrelated_between_sites_rows_tokens_and_features():
    a, b = (np.asarray(dropout(ONES, 0.3, SEEDS, (site,))) for site in "ab")
    for x, y in [(a, b), (a[1:], a[:-1]), (a[:, 1:], a[:, :-1]), (a[..., 1:], a[..., :-1])]:
        assert abs(np.corrcoef(x.ravel(), y.ravel())[0, 1]) < 0.01


def test_a_rows_mask_follows_its_seed_and_not_its_place():
    whole = dropout(ONES, 0.3, SEEDS, ("here",))
    np.testing.assert_array_equal(dropout(ONES[:2], 0.3, SEEDS[[5, 2]], ("here",)), np.asarray(whole)[[5, 2]])
