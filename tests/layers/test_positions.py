import math

import numpy as np
import pytest

from tests.toy import assert_close
from tfm.layers.positions import alibi, rotate, sinusoids
from tfm.tasks.pretraining.first_heads import neighbour_biases


def test_sinusoids_are_the_papers_formula_far_along_too():
    wave = [
        [(math.cos if i % 2 else math.sin)(p / 10000 ** ((i - i % 2) / 12)) for i in range(12)] for p in range(3000)
    ]
    assert_close(sinusoids(3000, 12), np.array(wave), 1e-7)


def test_rope_is_multiplication_by_a_unit_complex_number():
    x = np.random.default_rng(0).normal(size=(1, 3, 2, 8))
    positions = np.array([[0, 5, 40]])
    turned = x.view(complex) * np.exp(1j * positions[..., None, None] * 10000 ** (-np.arange(4) / 4))
    assert_close(rotate(np.float32(x), positions, 64), turned.view(float))


def test_alibi_slopes_halve_over_eight_heads():
    bias = alibi(np.array([[3]]), np.array([[0, 3, 4]]), heads=8)
    assert_close(bias[0, :, 0], np.outer(0.5 ** np.arange(1, 9), [-3, 0, -1]))


@pytest.mark.parametrize(("causal", "keys"), [(False, [31, 29, 32, 28]), (True, [29, 28, 27, 26])])
def test_neighbour_biases_aim_half_the_heads_at_their_offsets(causal, keys):
    positions, biases = np.arange(64)[None], neighbour_biases(8, 32, causal)
    q, k = (rotate(np.tile(bias.reshape(8, 32), (1, 64, 1, 1)), positions, 64) for bias in biases)
    scores = np.einsum("hd,khd->hk", q[0, 30], k[0])
    assert scores[:4].argmax(axis=1).tolist() == keys
    assert not scores[4:].any()
