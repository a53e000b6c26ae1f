from functools import partial

import jax
import pytest

import tfm
from tfm.kernels import choice
from tfm.kernels.checks import attention_mismatch
from tfm.kernels.fused_attention import cudnn_attend, splash_attend
from tfm.runtime.target import Target

CONFIG = tfm.BertConfig(width=16, heads=2)


@pytest.mark.slow
def test_splash_matches_the_plain_core_with_its_gradients():
    assert attention_mismatch(partial(splash_attend, interpret=True), 2, 16, "float32") < 1e-5


def test_what_cudnn_is_handed_gives_the_plain_core_under_xla():
    assert attention_mismatch(partial(cudnn_attend, implementation="xla"), 2, 8, "float32", biased=True) < 1e-5


@pytest.mark.parametrize("length", [8, 16])
def test_a_model_with_fused_attention_gives_its_layers_states_at_any_length(length):
    """Asking for them also traces the weights, whose one-hot values are as wide as a head where the length is 8."""
    operations = choice.GPU.using({tfm.attend: partial(cudnn_attend, implementation="xla")})
    model = tfm.Bert(CONFIG, "bfloat16", operations=operations)
    params = jax.eval_shape(model.init_body, jax.random.key(0))
    states = jax.eval_shape(model.layer_states, params, tfm.Tokens.pad([[1] * length]))
    assert [x.shape for x in states] == [(1, length, 16)] * (CONFIG.layers + 1)


def test_a_kernel_that_cannot_run_is_an_error_if_asked_for():
    with pytest.raises(tfm.UserError, match="--attention cudnn needs a GPU"):
        choice.require_kernel("cudnn", Target.here(), CONFIG, "bfloat16")


def test_a_kernel_that_ignores_the_mask_is_never_chosen(monkeypatch):
    bad = choice.Fused(lambda q, k, v, *_: jax.nn.dot_product_attention(q, k, v), "tpu", 0)
    monkeypatch.setitem(choice.FUSED, "splash", bad)
    chosen = choice.for_training("auto", Target("tpu", "any", tuple(jax.devices())), CONFIG, "float32", 512)
    assert chosen.operations[tfm.attend] is tfm.attend
    assert "splash differs from the plain version" in chosen.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("learns", [True, False])
def test_t5_gets_cudnn_only_if_its_bias_gets_the_right_gradient(monkeypatch, learns):
    def kernel(q, k, v, mask, bias):
        return cudnn_attend(q, k, v, mask, bias if learns else jax.lax.stop_gradient(bias), "xla")

    monkeypatch.setitem(choice.FUSED, "cudnn", choice.Fused(kernel, "gpu", 0))
    config = tfm.Seq2SeqConfig(width=8, heads=1, positions="relative")
    chosen = choice.for_training("auto", Target("gpu", "any", tuple(jax.devices())), config, "bfloat16", 512)
    assert chosen.operations[tfm.attend] is (kernel if learns else tfm.attend)
    assert ("cudnn, checked" if learns else "cudnn differs from the plain version by 100%") in chosen.notes[0]
