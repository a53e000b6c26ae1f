"""These fail, and do not skip, where JAX has no accelerator."""

import jax
import numpy as np
import pytest

import tfm
from tests import toy
from tests.toy import QUICK, assert_close, records, toy_documents, toy_pairs, write_documents
from tfm.kernels.checks import TOLERANCE, attention_mismatch
from tfm.kernels.choice import FUSED, for_training
from tfm.runtime.target import Target

pytestmark = pytest.mark.accelerator


@pytest.fixture(scope="module", autouse=True)
def fused():
    assert jax.default_backend() != "cpu", "JAX has found no GPU or TPU"
    if jax.default_backend() == "tpu":
        return "splash"
    return "cudnn"


def test_float32_gives_what_the_cpu_does_with_its_gradients():
    model, params = toy.random_model(positions="rope", width=64)
    tokens = tfm.Tokens.pack([[[3, 4, 5], [6, 7]], [range(1, 9)]], 8)
    outcome = jax.jit(lambda params: jax.vjp(lambda p: model.apply(p, tokens, tokens), params))

    def on(device):
        logits, backward = outcome(jax.device_put(params, device))
        return jax.device_get((logits, jax.jit(lambda f, x: f(x))(backward, logits)))

    for actual, expected in zip(on(jax.devices()[0]), on(jax.devices("cpu")[0]), strict=True):
        assert_close(actual, expected)


def test_a_translator_learns_and_decodes_in_each_precision(translator):
    sources, targets = map(list, zip(*toy_pairs(100, seed=1), strict=True))
    for dtype, options in (("float32", {}), ("bfloat16", {}), ("float32", {"quantize": "int8"})):
        found = tfm.load(translator.folder, dtype=dtype).translate(sources, **options)
        assert np.mean(np.array(found) == targets) > 0.9


def test_a_bert_embeds_and_is_fine_tuned_in_bfloat16(tmp_path):
    toy.random_encoder(tmp_path, layers=1).export(tmp_path)
    labelled = [(text, str(n % 4)) for n, sentences in enumerate(toy_documents(40)) for text in sentences]
    texts = [text for text, _ in labelled[:20]]
    assert_close(tfm.load(tmp_path).embed(texts), tfm.load(tmp_path, dtype="float32").embed(texts), 3e-2)
    classifier = tfm.finetune("classify", tmp_path, labelled, steps=80, learning_rate=0.01, dropout=0.0)
    assert classifier.evaluate(labelled)["accuracy"] > 90


@pytest.mark.parametrize("kind", toy.SMALL_KINDS)
def test_each_forerunner_learns(tmp_path, kind):
    precision = {"dtype": "bfloat16", "learning_rate": 0.01} if kind in ("gpt", "elmo") else {}
    model = toy.pretrain_toy(kind, tmp_path, 100, log_every=5, **precision)
    first, *_, last = (record["loss"] for record in records(model.folder) if "loss" in record)
    assert last < 0.9 * first
    assert kind != "gpt" or model.generate(["oak elm"], temperature=0, max_tokens=8)[0].startswith(" pine")


@pytest.mark.parametrize("depth", [32, 64, 128])
def test_the_fused_kernel_matches_the_plain_core(fused, depth):
    assert attention_mismatch(FUSED[fused].attend, 4, depth, "bfloat16") < TOLERANCE


def test_a_gpu_fuses_attention_with_t5s_learned_bias(fused):
    config = tfm.Seq2SeqConfig(width=512, heads=8, positions="relative")
    chosen = for_training("auto", Target.here(), config, "bfloat16", 512)
    assert chosen.attention == ("cudnn" if fused == "cudnn" else "plain"), chosen.notes


@pytest.mark.parametrize("extra", [{}, {"remat": True, "fsdp": True}, {"pmap": True, "accumulate": 2}])
@pytest.mark.parametrize("kind", ["translate", "bert"])
def test_fused_bfloat16_training_follows_plain_float32(fused, tmp_path, kind, extra):
    def losses(**options):
        options = QUICK | {"steps": 20, "learning_rate": 3e-4, "width": 512, "heads": 8, "norm": "post"} | options
        if kind == "bert":
            model = tfm.pretrain("bert", write_documents(tmp_path / "text", toy_documents(300)), **options)
        else:
            model = tfm.train(pairs=toy_pairs(500), **options)
        return [record["loss"] for record in records(model.folder) if "loss" in record]

    assert losses(attention=fused, dtype="bfloat16", **extra) == pytest.approx(losses(attention="plain"), rel=0.03)
