"""Classifying by the labels' names alone."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import tfm
from tests.published import FOLDER
from tests.toy import assert_close

TEXTS, LABELS = ["the oak and the elm", "one cat"], ["red", "snow_wind", "fly"]


@pytest.fixture(scope="module")
def nli():
    rows = [(text, word, label) for text in TEXTS for word, label in [("red", "neutral"), ("fly", "ENTAILMENT")]]
    return tfm.finetune("classify", FOLDER / "deberta", rows)


def scores(found):
    return np.array([[one["scores"][label] for label in LABELS] for one in found])


def test_nli_shares_the_probability_by_the_logits_of_entailment(nli):
    tokenizer, logits = nli.tokenizer, []
    for text in TEXTS:
        pairs = [tokenizer.add_special_tokens(*tokenizer.encode_all([text, f"{x} {{rain}}"])).ids for x in LABELS]
        logits.append(nli.logits(nli.params, tfm.Tokens.pad(pairs, 64))[:, nli.labels.index("ENTAILMENT")])
    *found, blank = nli.predict([*TEXTS, " "], labels=LABELS, template="{} {rain}")
    assert_close(scores(found), softmax(logits, axis=1), 1e-4)
    assert blank == {"label": None, "score": None, "scores": {}}


def test_an_embedder_goes_by_cosines_for_lines_and_tables(command):
    model = tfm.load(FOLDER / "sentences")
    cosines = model.embed(TEXTS, normalize=True) @ model.embed(["red", "snow wind", "fly"], normalize=True).T
    _, out, _ = command("predict", FOLDER / "sentences", "--labels", *LABELS, stdin="\n".join(TEXTS))
    assert_close(scores(map(json.loads, out.splitlines())), softmax(20 * cosines, axis=1), 1e-4)
    table = model.predict(pd.DataFrame({"id": [7, 8], "text": TEXTS}), labels=LABELS, top_k=1)
    assert table.predicted.tolist() == [LABELS[n] for n in cosines.argmax(axis=1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "red,fly"}, "two or more names"),
        ({"labels": ["red", "red"]}, "'red' twice"),
        ({"labels": LABELS, "template": "about"}, "must have {}"),
        ({"template": "{}"}, "give those too"),
    ],
)
def test_bad_options_are_refused(nli, options, message):
    with pytest.raises(tfm.UserError, match=message):
        nli.predict(TEXTS, **options)


def test_another_classifier_is_refused():
    with pytest.raises(tfm.UserError, match="needs a sentence embedder, or a model of NLI"):
        tfm.finetune("classify", FOLDER / "bert", [("oak", "a"), ("fly", "b")]).predict(TEXTS, labels=LABELS)


@pytest.mark.peers
def test_the_scores_are_those_of_transformers_pipeline():
    import transformers

    name, texts = "cross-encoder/nli-deberta-v3-xsmall", ["Café 猫 🦜 in the rain", "It snowed again. " * 200]
    theirs = transformers.pipeline("zero-shot-classification", name)(texts, LABELS)
    expected = scores({"scores": dict(zip(one["labels"], one["scores"], strict=True))} for one in theirs)
    assert_close(scores(tfm.load(name).predict(texts, labels=LABELS)), expected, 1e-4)
