"""Once a server is healthy, no input and no option makes JAX compile. Its answers are still the library's."""

import numpy as np
import pytest
from huggingface_hub import InferenceClient

import tfm
from tests.inference.test_exports import assert_alike
from tests.published import FOLDER
from tests.serving.served import compiling_nothing, serving, with_head
from tests.toy import TOPICS, assert_close, pretrain_toy, random_encoder, toy_pairs
from tfm.inference.buckets import Buckets

WORDS = " ".join(TOPICS * 9).split()
TEXTS = [" ".join(WORDS[start : start + size]) for start, size in enumerate([1, 2, 1, 30, 7, 150, *range(1, 40)])]


def test_the_check_notices_compiling():
    with pytest.raises(AssertionError), compiling_nothing():
        random_encoder("bert", layers=1, width=6).embed(["oak"])


def test_a_bert_embeds_and_fills_masks():
    model, masked = random_encoder("bert", layers=1), ["oak [MASK]", f"[MASK] {TEXTS[5]} [MASK]"]
    vectors, (one, two) = model.embed(TEXTS), model.fill_mask(masked, top_k=7)
    with serving(model) as served, compiling_nothing():
        for count in 1, 3, len(TEXTS):
            assert_close(np.array(served.post("/embed", inputs=TEXTS[:count], normalize=False)), vectors[:count])
        found = InferenceClient(served.url, token="none").fill_mask(masked[0], top_k=7)
        assert_alike([{"token": guess.token_str, "score": guess.score} for guess in found], one[0])
        assert found[0].sequence == model.filled(masked[0], {0: one[0][0]["token"]})
        reply = served.post("/fill-mask", inputs=masked[1], parameters={"top_k": 1})
        assert [guess["token_str"] for (guess,) in reply] == [guesses[0]["token"] for guesses in two]
        assert "inputs[1] has no [MASK]" in served.ask("/fill-mask", {"inputs": [masked[0], "oak"]}).body["error"]


def test_a_translator_takes_any_length_and_markup(translator):
    sources = [source for source, _ in toy_pairs(80, seed=2)] + ["<b>red</b> cat.", "red big " * 40, "a\n\nred cat."]
    with serving(translator, beam=2) as served, compiling_nothing():
        found = [served.post("/translate", q=sources[:n], confidence=n == 1)["translatedText"] for n in (1, 83)]
    assert [*found[0], *found[1]] == translator.translate([sources[0], *sources], beam=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "metadata", "examples"),
    [
        ("tag", {"labels": ["O", "B-x", "I-x"]}, [[text] for text in TEXTS]),
        ("qa", {}, [["oak?", text] for text in TEXTS]),
        ("choose", {"layout": None, "first": 0}, [TEXTS[:3], TEXTS[:9]]),
    ],
)
def test_each_shape_of_head(kind, metadata, examples):
    model = with_head(kind, **metadata)
    expected = model.predict([texts[0] if len(texts) == 1 else texts for texts in examples])
    with serving(model) as served, compiling_nothing():
        found = served.post("/predict", inputs=examples)
    if kind == "choose":
        found = [(best["label"], best["score"]) for best, *_ in found]
        expected = [(one["choice"], one["score"]) for one in expected]
    assert_alike(found, expected)


@pytest.mark.slow
def test_a_sentence_embedder_with_dense_layers():
    model = tfm.load(FOLDER / "sentences")
    expected = model.embed(TEXTS, normalize=True)
    with serving(model) as served, compiling_nothing():
        for count in 2, len(TEXTS):
            assert_close(np.array(served.post("/embed", inputs=TEXTS[:count])), expected[:count], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["elmo", "word2vec"])
def test_the_forerunners_embed(tmp_path, kind):
    model, texts = pretrain_toy(kind, tmp_path, 2), ["", "unheard", *TEXTS]
    expected = model.embed(texts)
    with serving(model) as served, compiling_nothing():
        assert_close(np.array(served.post("/embed", inputs=texts, normalize=False)), expected, 1e-4)


@pytest.mark.slow
def test_a_gpt_takes_any_options_of_sampling():
    model, prompts = tfm.load(FOLDER / "gpt2"), ["the cat", TEXTS[3], ""]
    options = [{"max_tokens": 1}, {"temperature": 0.0}, {"top_k": 3, "seed": 7}, {"top_p": 0.5, "max_tokens": 90}]
    expected = [model.generate(prompts, **some) for some in options]
    with serving(model, max_tokens=90) as served, compiling_nothing():
        for some, texts in zip(options, expected, strict=True):
            parameters = {name.replace("max_", "max_new_"): value for name, value in some.items()}
            reply = served.post("/generate", inputs=prompts, parameters=parameters)
            assert [one["generated_text"] for one in reply] == texts
        assert InferenceClient(served.url, token="none").text_generation(prompts[0], do_sample=False) == expected[1][0]
        reply = served.ask("/generate", {"inputs": "a", "parameters": {"max_new_tokens": 91}})
        assert (reply.status, reply.body["error_type"]) == (422, "validation")


@pytest.mark.slow
def test_a_model_of_many_languages_takes_any_pair():
    model, pairs = tfm.load(FOLDER / "nllb"), [("eng_Latn", "deu_Latn"), ("deu_Latn", "zho_Hans")]
    expected = [model.translate(["the cat"], beam=1, source_language=a, target_language=b) for a, b in pairs]
    with serving(model, beam=1) as served, compiling_nothing():
        found = [served.post("/translate", q=["the cat"], source=a, target=b) for a, b in (pairs[0], ("de", "zh"))]
        assert "cannot detect" in served.ask("/translate", {"q": "a", "source": "auto", "target": "de"}).body["error"]
    assert [reply["translatedText"] for reply in found] == expected
    assert expected[0] != expected[1]


@pytest.mark.parametrize(("longest", "lengths"), [(20, [20]), (128, [32, 128]), (600, [32, 128, 512, 600])])
def test_steady_lengths_are_few(longest, lengths):
    assert Buckets.of(longest, is_steady=True).lengths == lengths
