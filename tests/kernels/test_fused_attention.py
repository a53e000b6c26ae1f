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


def test_a_kernel_that_cannot_run_is_an_error_if_asked_for():
    with pytest.raises(tfm.UserError, match="--attention cudnn needs a GPU"):
        choice.require_kernel("cudnn", Target.here(), CONFIG, "bfloat16")


def test_a_kernel_that_ignores_the_mask_is_never_chosen(monkeypatch):
    bad = choice.Fused(lambda q, k, v, *_: jax.nn.dot_product_attention(q, k, v), "tpu", 0)
    monkeypatch.setitem(choice.FUSED, "splash", bad)
    chosen = choice.for_training("auto", Target("tpu", "any", tuple(jax.devices())), CONFIG, "float32", 512)
    assert chosen.operations.attend is tfm.attend
    assert "splash differs from the plain version" in chosen.notes[0]
