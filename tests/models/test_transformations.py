"""The modules are plain functions, so every transformation of JAX works on them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tfm
from tests import toy

TOKENS = tfm.Tokens.pack([[[3, 4, 5], [6, 7]], [range(1, 9)]], 8)
SIZES = {"vocab_size": 23, "width": 8, "layers": 1, "heads": 2, "ffn_width": 8, "activation": "gelu"}
MODULES = {
    "translator": (tfm.Seq2Seq, tfm.Seq2SeqConfig),
    "bert": (tfm.Bert, tfm.BertConfig),
    "gpt": (tfm.Gpt, tfm.GptConfig),
}


def inputs_of(module):
    return (TOKENS, TOKENS) if isinstance(module, tfm.Seq2Seq) else (TOKENS,)


def assert_derivatives_are_finite_differences(module, params):
    """Along one random direction through all the parameters."""
    rng = np.random.default_rng(0)
    direction = jax.tree.map(lambda x: np.float32(0.1 * rng.normal(size=x.shape)), params)

    def along(t):
        moved = jax.tree.map(lambda x, d: x + t * d, params, direction)
        return jnp.sin(module.apply(moved, *inputs_of(module))).sum()

    value_and_slope, step = jax.jit(lambda t: jax.jvp(along, (t,), (1.0,))), 0.003
    (behind, slope_behind), (_, slope), (ahead, slope_ahead) = np.array(
        [value_and_slope(t) for t in (-step, 0.0, step)]
    )
    assert slope == pytest.approx((ahead - behind) / (2 * step), rel=0.02)
    assert float(jax.jit(jax.hessian(along))(0.0)) == pytest.approx((slope_ahead - slope_behind) / (2 * step), rel=0.02)


@pytest.mark.parametrize("kind", [pytest.param("translator", marks=pytest.mark.slow), "bert", "gpt"])
def test_jvp_and_hessian_of_a_module_made_from_a_config(kind):
    module_class, config_class = MODULES[kind]
    module = module_class(config_class(**SIZES))
    assert_derivatives_are_finite_differences(
        module, toy.random_params(lambda key: module.init(key, *inputs_of(module)))
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.slowest
def test_jvp_and_hessian_of_a_loaded_module(kind, tmp_path):
    options = toy.QUICK | {"steps": 2, "activation": "gelu", "out": tmp_path / "run"}
    if kind == "translator":
        tfm.train(pairs=toy.toy_pairs(200), **options)
    else:
        tfm.pretrain(kind, toy.write_documents(tmp_path / "text", toy.toy_documents(200)), **options)
    loaded = tfm.load(tmp_path / "run")
    assert_derivatives_are_finite_differences(loaded.module, loaded.params)


def test_a_preset_that_does_not_exist_is_refused_with_those_that_do():
    with pytest.raises(tfm.UserError, match="one of tiny, mini, base, not 'huge'"):
        tfm.GptConfig.preset("huge")
