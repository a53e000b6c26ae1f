import jax
import numpy as np
import pytest

from tfm.decoding.sampling import Choice, choose

SHARES = np.array([0.1, 0.4, 0.05, 0.3, 0.15])


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (1, None, 1, SHARES),
        (0.5, None, 1, SHARES**2),
        (0, None, 1, [0, 1, 0, 0, 0]),
        (1e-30, None, 1, [0, 1, 0, 0, 0]),
        (1, 2, 1, [0, 0.4, 0, 0.3, 0]),
        (1, 99, 1, SHARES),
        (1, 999, 0.75, [0, 0.4, 0, 0.3, 0.15]),
        (1, None, 0.75, [0, 0.4, 0, 0.3, 0.15]),
        (1, None, 0.01, [0, 1, 0, 0, 0]),
        (1, 3, 0.8, [0, 0.4, 0, 0.3, 0]),
    ],
)
def test_draws_have_the_asked_distribution(temperature, top_k, top_p, weights):
    keys, logits = jax.random.split(jax.random.key(0), 8000), np.tile(np.log(SHARES, dtype="f"), (8000, 1))
    drawn = jax.jit(choose)(logits, keys, Choice(np.float32(temperature), top_k or 0, np.float32(top_p)))
    found = np.bincount(drawn, minlength=5) / 8000
    np.testing.assert_allclose(found, weights / np.sum(weights), atol=0.02)
    assert ((found > 0) == (np.array(weights) > 0)).all()
