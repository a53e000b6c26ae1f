"""Exports in ONNX Runtime, against the modules that they were made from."""

import json

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

import tfm
from tests.published import ENCODERS, FOLDER, TEXTS
from tests.toy import assert_close, problem_of, random_encoder, with_random_head
from tfm.loading.weights import with_overrides
from tfm.models.bert import MODERN

SLOWEST = [pytest.mark.slow, pytest.mark.slowest]


def served(model, out):
    model.export(out, format="onnx")
    onnx.checker.check_model(out / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(out / "model.onnx")

    def run(tokens, type_ids=0):
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.segment_ids,
            "token_type_ids": 0 * tokens.ids + type_ids,
        }
        return session.run(None, {x.name: np.int64(given[x.name]) for x in session.get_inputs()})

    return run


def tokens_of(model, texts):
    return tfm.Tokens.pad([model.tokenizer.add_special_tokens(model.tokenizer.encode(text)).ids for text in texts])


def with_head(encoder, kind, metadata):
    problem = problem_of(kind, metadata, encoder.tokenizer, 32)
    return with_random_head(encoder, problem)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"positions": "rope", "activation": "relu"},
        MODERN | {"local_window": 2, "layers": 3},
        {"positions": "alibi", "norm": "pre", "norm_kind": "rms", "activation": "swiglu", "types": 1},
        {"positions": "disentangled"},
        {"positions": "relative", "activation": "gelu_new", "scale_scores": False, "head_size": 4},
        {"positions": "sinusoidal", "biases": False},
    ],
)
def test_states_agree_at_any_size_and_with_padding_on_either_side(options, tmp_path):
    model, rng = random_encoder("bert", **options), np.random.default_rng(0)
    run = served(model, tmp_path / "out")
    tokens = tfm.Tokens.pad([rng.integers(0, len(model.tokenizer), length) for length in (32, 7, 1)])
    type_ids = rng.integers(0, max(1, model.module.config.types), tokens.ids.shape)
    states, real = np.asarray(jax.jit(model.module.apply)(model.params, tokens, type_ids)), tokens.segment_ids > 0
    vectors, found = run(tokens, type_ids)
    assert_close(found[real], states[real], 1e-4)
    assert_close(vectors, states.mean(axis=1, where=real[..., None]), 1e-4)
    for cut in (lambda x: x[1:2, :7]), (lambda x: np.roll(x[1:2, :12], 5)):
        assert_close(run(*jax.tree.map(cut, (tokens, type_ids)))[0], vectors[1:2], 1e-4)


@pytest.mark.parametrize("name", [*(pytest.param(name, marks=SLOWEST) for name in ENCODERS), "sentences"])
def test_the_first_output_is_what_embed_gives(name, tmp_path):
    model = tfm.load(FOLDER / name)
    texts = [f"red {text}" if name == "sentences" else text for text in TEXTS[:2]]
    assert_close(served(model, tmp_path / "out")(tokens_of(model, texts))[0], model.embed(TEXTS[:2]), 1e-4)


@pytest.mark.parametrize(
    ("options", "kind", "metadata"),
    [
        ({}, "classify", {"labels": ["好", "b", "c"]}),
        ({"types": 0}, "classify", {"labels": ["a", "b"], "multi_label": True}),
        ({}, "classify", {"labels": ["a", "b"], "pooling": "mean"}),
        (MODERN, "classify", {"labels": ["a", "b"]}),
        ({"positions": "rope"}, "regress", {"mean": 3.0, "deviation": 2.0}),
        (MODERN, "tag", {"labels": ["O", "B-x", "I-x"]}),
        ({}, "qa", {}),
    ],
)
def test_a_heads_logits_agree(options, kind, metadata, tmp_path):
    model = with_head(random_encoder("bert", **options), kind, metadata)
    tokens = tokens_of(model, ["oak elm pine birch", "red"])
    (found,), expected = (
        served(model, tmp_path / "out")(tokens),
        np.asarray(jax.jit(model.logits)(model.params, tokens)),
    )
    real = tokens.segment_ids > 0 if found.ndim == 3 else ...
    assert_close(found[real], expected[real], 1e-4)
    if model.labels:
        assert json.loads((tmp_path / "out/labels.json").read_bytes()) == model.labels


def test_weights_too_large_for_one_file_go_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr("tfm.interop.onnx.graph.LARGEST_FILE", 0)
    model = random_encoder("bert")
    found, _ = served(model, tmp_path / "out")(tokens_of(model, ["oak elm"]))
    assert (tmp_path / "out/model.onnx_data").stat().st_size > 4 * 16 * len(model.tokenizer)
    assert (tmp_path / "out/model.onnx_data").stat().st_mode == (tmp_path / "out/tokenizer.json").stat().st_mode
    assert_close(found, model.embed(["oak elm"]), 1e-4)
    assert_close(tfm.load(tmp_path / "out").embed(["oak elm"]), found)


def test_what_it_cannot_express_is_refused_and_leaves_nothing(translator, tmp_path):
    own = with_overrides(random_encoder("bert"), {"attend": lambda *arguments: tfm.attend(*arguments)})
    for model, message in (own, "its own attend"), (translator, "--format ctranslate2, not onnx"):
        with pytest.raises(tfm.UserError, match=message):
            model.export(tmp_path / "out", format="onnx")
    assert not (tmp_path / "out").exists()


@pytest.mark.peers
@pytest.mark.parametrize(
    "name",
    [
        "google/bert_uncased_L-2_H-128_A-2",
        "distilbert/distilbert-base-uncased",
        "FacebookAI/roberta-base",
        "answerdotai/ModernBERT-base",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_a_published_model_is_served_from_text_with_its_auto_tokenizer(name, tmp_path):
    import transformers

    model, texts = tfm.load(name), ["A dog runs.", "naïve 猫 " + "and so on " * 30]
    model.export(tmp_path / "out", format="onnx")
    batch = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(texts, padding=True, return_tensors="np")
    found = onnxruntime.InferenceSession(tmp_path / "out/model.onnx").run(None, dict(batch))
    assert_close(found[0], model.embed(texts), 1e-4)
