import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tfm
from tests.toy import assert_close
from tfm.kernels.cpu_attention import cpu_attend

QUERY_SEGMENTS = np.array([[1, 1, 2, 2, 2, 0], [1, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0]])
KEY_SEGMENTS = np.array([[1, 2, 2, 2, 2], [1, 1, 1, 0, 0], [0, 0, 0, 0, 0]])


def inputs(causal):
    rng = np.random.default_rng(0)
    keys = QUERY_SEGMENTS if causal else KEY_SEGMENTS
    q, k, v = (rng.normal(size=(*side.shape, 2, 8)).astype(np.float32) for side in (QUERY_SEGMENTS, keys, keys))
    bias = rng.normal(size=(1, 2, 6, keys.shape[1])).astype(np.float32)
    return q, k, v, tfm.Mask(QUERY_SEGMENTS, keys, causal), bias


@pytest.mark.parametrize("causal", [False, True])
def test_attention_is_the_formula_in_float64(causal):
    q, k, v, mask, bias = inputs(causal)
    actual = np.asarray(tfm.attend(q, k, v, mask, bias))
    for row, query in np.argwhere(QUERY_SEGMENTS > 0):
        seen = [j for j, s in enumerate(mask.key_segments[row]) if s == QUERY_SEGMENTS[row, query]]
        seen = [j for j in seen if j <= query or not causal]
        for head in range(2):
            scores = np.float64(k[row, seen, head]) @ q[row, query, head] / np.sqrt(8) + bias[0, head, query, seen]
            assert_close(actual[row, query, head], np.exp(scores) / np.exp(scores).sum() @ v[row, seen, head])


@pytest.mark.parametrize("causal", [False, True])
def test_the_fast_path_equals_the_plain_one_with_its_gradients(causal):
    q, k, v, mask, bias = inputs(causal)

    def outcome(attend):
        result, pull = jax.vjp(lambda q, k, v, bias: attend(q, k, v, mask, bias), q, k, v, bias)
        return result, pull(jnp.cos(q))

    assert_close(jax.jit(lambda: outcome(cpu_attend))(), jax.jit(lambda: outcome(tfm.attend))())
