"""Each fast twin against autodiff of the plain function, and the plain function against another library's."""

import dataclasses
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.toy import assert_close, random_model
from tfm import Tokens
from tfm.kernels.choice import CPU, GPU
from tfm.kernels.vocabulary_loss import ACCELERATOR_LOSS, CPU_LOSS, _cpu_rounded
from tfm.layers.embedding import vocabulary_loss
from tfm.layers.feed_forward import activate
from tfm.layers.linear import Linear, affine
from tfm.layers.norm import LayerNorm
from tfm.layers.operations import PLAIN

OPERATIONS = {"plain": PLAIN, "cpu": CPU, "accelerator": GPU}


@pytest.fixture(params=OPERATIONS)
def operations(request):
    return OPERATIONS[request.param]


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def outcome(module, params, x):
    return jax.jit(jax.value_and_grad(lambda p, x: jnp.sin(module.apply({"params": p}, x)).sum(), (0, 1)))(params, x)


def test_layer_norm_equals_flaxs(operations):
    params, x = {"scale": normal(8), "bias": normal(8)[::-1]}, 3 * normal(2, 5, 8) + 20
    expected = outcome(nn.LayerNorm(1e-5, use_fast_variance=False), params, x)
    assert_close(outcome(LayerNorm(8, 1e-5, operations), params, x), expected)


def test_layer_norm_of_bfloat16_states_equals_flaxs_in_float32():
    params, x = {"scale": normal(8), "bias": normal(8)[::-1]}, jnp.bfloat16(3 * normal(2, 5, 8) + 20)

    def with_gradients(module, x):
        y, backward = jax.vjp(lambda p, x: module.apply({"params": p}, x), params, x)
        assert y.dtype == x.dtype
        return jax.tree.leaves((y, backward(normal(5, 2, 8).reshape(x.shape).astype(y.dtype))))

    plain = with_gradients(nn.LayerNorm(1e-5, use_fast_variance=False), np.float32(x))
    for actual, expected in zip(with_gradients(LayerNorm(8, 1e-5, GPU), x), plain, strict=True):
        assert_close(np.float32(actual), expected, 1e-2)


def test_the_gelu_of_a_gpus_epilogue_is_the_exact_one_within_bfloat16s_rounding():
    x = jnp.linspace(-8, 8, 1001).astype(jnp.bfloat16)
    slope = jax.grad(lambda x: GPU[activate]("gelu", x).sum(dtype=jnp.float32))(x)
    exact, exact_slope = jax.vmap(jax.value_and_grad(partial(jax.nn.gelu, approximate=False)))(np.float32(x))
    np.testing.assert_allclose(np.float32(GPU[activate]("gelu", x)), exact, rtol=1e-2, atol=1e-2)
    np.testing.assert_allclose(np.float32(slope), exact_slope, rtol=5e-3, atol=2e-3)


@pytest.mark.parametrize("norm", [pytest.param("pre", marks=pytest.mark.slow), "post"])
def test_an_accelerators_operations_give_the_plain_logits_and_gradients(norm):
    tokens = Tokens.pack([[[3, 4, 5], [6, 7]], [range(1, 9)]], 8)

    def with_gradients(dtype, operations):
        model, params = random_model(dtype, norm=norm, activation="gelu", layers=1)
        logits = partial(
            model.clone(operations=operations).apply, source=tokens, target=tokens, seeds=np.uint32([1, 2])
        )
        return jax.jit(lambda p: (logits(p), jax.grad(lambda p: jnp.square(logits(p)).sum())(p)))(params)

    fast = with_gradients("bfloat16", GPU)
    assert fast[0].dtype == np.float32
    for actual, expected in zip(fast, with_gradients("float32", PLAIN), strict=True):
        assert_close(actual, expected, 4e-2)


@pytest.mark.parametrize(("dtype", "chosen", "whole"), [("float32", None, 1), ("bfloat16", None, 0), ("f", "high", 0)])
def test_an_accelerator_is_told_not_to_round_float32(dtype, chosen, whole):
    model, params = random_model(dtype, layers=1)
    model, tokens = model.clone(operations=GPU), Tokens.pad([[3, 4]])
    with jax.default_matmul_precision(chosen):
        program = jax.jit(jax.grad(lambda p: model.apply(p, tokens, tokens).sum())).lower(params).as_text()
    # LayerNorm's gradient has products with a vector, in float32 whatever the precision.
    products = [line for line in program.splitlines() if "dot_general" in line and "tensor<16xf32>)" not in line]
    assert {"HIGHEST" in line for line in products} == {whole}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 3e-2)])
def test_linear_equals_flaxs(operations, dtype, tolerance):
    params, x = {"kernel": 0.3 * normal(8, 6), "bias": normal(6)}, normal(2, 5, 8)
    actual = outcome(Linear(6, dtype, operations), params, x)
    assert_close(actual, outcome(nn.Dense(6), params, x), tolerance)


@pytest.mark.parametrize(("chunk", "smoothing"), [(1, 0.1), (600, 0.0), (10**6, 0.3)])
def test_the_vocabulary_loss_equals_optaxs_on_one_hot_labels(operations, chunk, smoothing):
    loss = operations[vocabulary_loss]
    if operations is not PLAIN:
        loss = dataclasses.replace(loss, chunk=chunk)
    labels = np.random.default_rng(0).integers(30, size=(3, 13))
    weights = np.float32(normal(3, 13) > -0.5)

    def optaxs(states, table, bias):
        wanted = optax.smooth_labels(jax.nn.one_hot(labels, 30), smoothing)
        logits = states @ table.T + (0 if bias is None else bias)
        return 0.5 * jnp.sum(weights * optax.softmax_cross_entropy(logits, wanted))

    def ours(states, table, bias):
        return 0.5 * loss(states, table, labels, weights, smoothing, bias=bias)

    inputs = normal(3, 13, 8), normal(30, 8), None if chunk == 1 else normal(30)
    actual, expected = (jax.jit(jax.value_and_grad(f, (0, 1, 2)))(*inputs) for f in (ours, optaxs))
    assert_close(actual[0], expected[0])
    assert_close(actual[1], expected[1])


def test_the_loss_rounds_to_the_nearest_bfloat16():
    exps = np.exp(8 * normal(1000) - 30, dtype=np.float32)
    assert np.array_equal(_cpu_rounded(jnp.asarray(exps), "bfloat16"), exps.astype(jnp.bfloat16))


@pytest.mark.parametrize("loss", [CPU_LOSS, ACCELERATOR_LOSS])
@pytest.mark.parametrize("bits", [0x7FC00000, 0xFFFFFFFF, 0x7F800000])
def test_a_state_that_is_not_finite_spoils_the_bfloat16_loss(loss, bits):
    states, labels = np.array(normal(1, 4, 8), np.float32), np.zeros((1, 4), int)
    states.view(np.uint32)[0, 1, 2] = bits
    assert not np.isfinite(jax.jit(partial(loss, dtype="bfloat16"))(states, normal(30, 8), labels, labels + 1.0))


@pytest.mark.parametrize("operations", ["plain", "cpu"], indirect=True)
@pytest.mark.parametrize("shape", [(1, 1, 8, 1), (1, 64, 128, 2), (3, 1, 1, 64), (2, 40, 96, 32), (2, 40, 32, 96)])
def test_bfloat16_gradients_run_at_any_shape_and_may_be_transposed(operations, shape):
    """XLA picks a kernel by the shape, and has none for a bfloat16 product that it has folded a transposition into."""
    *rows, width, features = shape
    x, kernel, table = normal(*rows, width), 0.1 * normal(width, features), 0.1 * normal(width + 1, features)

    def gradients(dtype):
        def loss(x, kernel, table):
            states = operations[affine](x, kernel, table[0], dtype)
            labels, weights = np.zeros(rows, int), np.ones(rows, np.float32)
            return operations[vocabulary_loss](states, table, labels, weights, dtype=dtype, bias=table[:, 0])

        return jax.jit(lambda *inputs: [d.T for d in jax.grad(loss, (0, 1, 2))(*inputs)])(x, kernel, table)

    assert_close(gradients("bfloat16"), gradients("float32"), 3e-2)
