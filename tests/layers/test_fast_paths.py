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


@pytest.mark.parametrize("shape", [(1, 1, 8, 1), (1, 64, 128, 2), (3, 1, 1, 64), (2, 40, 96, 32), (2, 40, 32, 96)])
def test_bfloat16_gradients_run_at_any_shape_and_may_be_transposed(shape):
    """XLA picks a kernel by the shape, and has none for a bfloat16 product that it has folded a transposition into."""
    *rows, width, features = shape
    x, kernel, table = normal(*rows, width), 0.1 * normal(width, features), 0.1 * normal(width + 1, features)

    def gradients(dtype):
        def loss(x, kernel, table):
            states = Linear(features, dtype).apply({"params": {"kernel": kernel, "bias": table[0]}}, x)
            labels, weights = np.zeros(rows, int), np.ones(rows, np.float32)
            return loss_module.vocabulary_loss(states, table, labels, weights, dtype=dtype, bias=table[:, 0])

        return jax.jit(lambda *inputs: [d.T for d in jax.grad(loss, (0, 1, 2))(*inputs)])(x, kernel, table)

    assert_close(gradients("bfloat16"), gradients("float32"), 3e-2)
