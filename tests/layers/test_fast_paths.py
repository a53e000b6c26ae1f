"""Each hand-written gradient against autodiff of the plain formula."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.toy import assert_close
from tfm.layers import vocabulary_loss as loss_module
from tfm.layers.linear import Linear
from tfm.layers.norm import LayerNorm


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def outcome(module, params, x):
    return jax.jit(jax.value_and_grad(lambda p, x: jnp.sin(module.apply({"params": p}, x)).sum(), (0, 1)))(params, x)


def test_layer_norm_equals_flaxs():
    params, x = {"scale": normal(8), "bias": normal(8)[::-1]}, 3 * normal(2, 5, 8) + 20
    assert_close(outcome(LayerNorm(1e-5), params, x), outcome(nn.LayerNorm(1e-5, use_fast_variance=False), params, x))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 3e-2)])
def test_linear_equals_flaxs(dtype, tolerance):
    params, x = {"kernel": 0.3 * normal(8, 6), "bias": normal(6)}, normal(2, 5, 8)
    assert_close(outcome(Linear(6, dtype), params, x), outcome(nn.Dense(6), params, x), tolerance)


@pytest.mark.parametrize(("chunk", "smoothing"), [(1, 0.1), (200, 0.0), (10**6, 0.3)])
def test_the_chunked_loss_equals_optaxs_on_one_hot_labels(monkeypatch, chunk, smoothing):
    monkeypatch.setattr(loss_module, "CPU_CHUNK", chunk)
    labels = np.random.default_rng(0).integers(30, size=(3, 12))
    weights = np.float32(normal(3, 12) > -0.5)

    def plain(states, table, bias):
        wanted = optax.smooth_labels(jax.nn.one_hot(labels, 30), smoothing)
        logits = states @ table.T + (0 if bias is None else bias)
        return 0.5 * jnp.sum(weights * optax.softmax_cross_entropy(logits, wanted))

    def chunked(states, table, bias):
        return 0.5 * loss_module.vocabulary_loss(states, table, labels, weights, smoothing, bias=bias)

    inputs = normal(3, 12, 8), normal(30, 8), None if chunk == 1 else normal(30)
    actual, expected = (jax.jit(jax.value_and_grad(f, (0, 1, 2)))(*inputs) for f in (chunked, plain))
    assert_close(actual[0], expected[0])
    assert_close(actual[1], expected[1])
