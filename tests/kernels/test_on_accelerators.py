"""What an accelerator is given by default, read from programs that a CPU lowers for it."""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import tfm
from tests.toy import SMALL, random_encoder
from tfm.kernels import choice
from tfm.layers.operations import PLAIN
from tfm.models.elmo import Elmo, ElmoConfig
from tfm.runtime.hardware import default_precision
from tfm.runtime.target import Target

H100 = Target("gpu", "NVIDIA H100", (SimpleNamespace(compute_capability="9.0"),), present=False)
TPU = Target("tpu", "TPU v5", (SimpleNamespace(),), present=False)
TOKENS = tfm.Tokens.pad([[1, 2, 3]])
MODELS = {
    "gpt": (tfm.Gpt(tfm.GptConfig(**SMALL)), [TOKENS]),
    "bert": (tfm.Bert(tfm.BertConfig(**SMALL)), [TOKENS]),
    "translator": (tfm.Seq2Seq(tfm.Seq2SeqConfig(**SMALL)), [TOKENS, TOKENS]),
    "elmo": (Elmo(ElmoConfig(width=8, cells=8, filters=8, layers=1)), [TOKENS._replace(ids=np.ones((1, 3, 6), int))]),
}


@pytest.mark.parametrize("target", [H100, TPU])
def test_an_accelerator_trains_in_bfloat16_and_loads_a_model_in_float32(tmp_path, monkeypatch, target):
    random_encoder(tmp_path).save(tmp_path / "model")
    monkeypatch.setattr(Target, "here", lambda: target)
    assert (default_precision(training=True), tfm.load(tmp_path / "model").module.dtype) == ("bfloat16", "float32")


@pytest.mark.parametrize(("kind", "plain"), [*((kind, False) for kind in MODELS), ("elmo", True)])
def test_a_gpu_rounds_no_product_of_a_model_in_float32(kind, plain):
    module, inputs = MODELS[kind]
    module = module.clone(operations=PLAIN) if plain else choice.for_inference(module, H100, 512)
    params = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    program = jax.jit(module.apply).trace(params, *inputs).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", program)
    assert products
    assert [product for product in products if "[HIGHEST, HIGHEST]" not in product] == []


@pytest.mark.parametrize(
    ("dtype", "longest_text", "row", "fused"),
    [
        ("float32", 512, 512, False),
        ("bfloat16", 512, 512, True),
        ("bfloat16", 512, 256, False),
        ("bfloat16", 384, 512, True),
    ],
)
def test_inference_on_a_tpu_takes_splash_only_for_long_rows_in_bfloat16(monkeypatch, dtype, longest_text, row, fused):
    calls = []
    splash = choice.FUSED["splash"]._replace(attend=lambda q, *_: calls.append(q) or q)
    monkeypatch.setitem(choice.FUSED, "splash", splash)
    plain = tfm.Bert(tfm.BertConfig(**SMALL | {"max_length": 512}), dtype)
    module = choice.for_inference(plain, TPU, longest_text)
    jax.eval_shape(module.init, jax.random.key(0), tfm.Tokens.pad([[1]], row))
    assert bool(calls) == fused
    assert {module} == {choice.for_inference(plain, TPU, longest_text)}  # or each call would compile again


@pytest.mark.parametrize(("version", "said"), [((0, 10, 2), True), ((0, 11, 0), True), ((0, 11, 1), False)])
@pytest.mark.parametrize("asked", ["auto", "cudnn", "plain"])
def test_a_run_with_cudnn_says_which_jax_spares_the_masks_gradient(monkeypatch, asked, version, said):
    monkeypatch.setattr(jax, "__version_info__", version)
    notes = choice.for_training(asked, H100, tfm.BertConfig.preset("base"), "bfloat16", 512).notes
    assert ("'jax[cuda12]>=0.11.1'" in notes[-1]) == (said and asked != "plain")


@pytest.mark.parametrize("asked", ["auto", "cudnn"])
def test_bert_base_on_an_h100_takes_cudnn(asked):
    chosen = choice.for_training(asked, H100, tfm.BertConfig.preset("base"), "bfloat16", 512)
    assert chosen.operations == choice.GPU.using({tfm.attend: choice.FUSED["cudnn"].attend})
