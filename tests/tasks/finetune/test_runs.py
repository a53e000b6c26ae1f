"""Fine-tuning from end to end, on the toy topics."""

import json
import pickle

import jax
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import tfm
from tests.toy import TOPICS, assert_close, assert_same, flags, job_for, random_encoder, toy_documents
from tests.training.processes import finish, start
from tfm.kernels.choice import CPU
from tfm.sklearn import Embedder

NAMES = ["insect", "树", "colour", "weather"]
LABELLED = [(text, NAMES[n % 4]) for n, sentences in enumerate(toy_documents(40)) for text in sentences]
WORDS = [f"{a} {b} {c}".split() for a in TOPICS[0].split() for b in TOPICS[1].split() for c in TOPICS[2].split()]
WORDS = [(words * 3)[n % 3 :][: 3 + 3 * (n % 2)] for n, words in enumerate(WORDS)]
TAGGED = [(words, ["B-TREE" if word in TOPICS[1].split() else "O" for word in words]) for words in WORDS]
QUICK = {"steps": 80, "learning_rate": 0.01, "dropout": 0.0, "eval_every": 80, "dtype": "float32"}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    random_encoder(folder, layers=1).export(folder)
    return tfm.load(folder)


@pytest.fixture(scope="module")
def classifier(encoder):
    return tfm.finetune("classify", encoder, LABELLED, **QUICK)


def test_a_classifier_learns_and_answers_line_for_line(classifier, command):
    status, out, _ = command("predict", classifier.folder, stdin="oak elm pine.\n\nrain snow wind.\n")
    found = [json.loads(line) for line in out.splitlines()]
    assert (status, [record["label"] for record in found]) == (0, ["树", None, "weather"])
    assert 0.5 < found[0]["score"] <= 1


@pytest.mark.parametrize("count", [1, 7, 1001])
def test_evaluation_counts_each_example_once(classifier, count):
    rows = [(text, NAMES[n % 3]) for n, (text, _) in enumerate((LABELLED * 9)[:count])]
    guesses = {text: classifier.predict([text])[0]["label"] for text in dict(rows)}
    scores = classifier.evaluate(rows)
    assert scores["examples"] == np.sum(scores["confusion"]["counts"]) == count
    assert scores["accuracy"] == pytest.approx(100 * np.mean([guesses[text] == label for text, label in rows]))


def test_the_rate_and_the_epochs_follow_the_model_and_the_labels(encoder, tmp_path):
    def recipe(classes, **options):
        rows = [(f"oak {n}", f"class {n % classes}") for n in range(3200)]
        job = job_for("classify", tmp_path / "run", model=encoder, train=rows, **options)
        return job.spec.training.learning_rate, round(job.spec.training.epochs * job.steps_per_epoch)

    assert recipe(2) == (4e-4, 400)
    assert recipe(64) == (9.8e-4, 1600)
    assert recipe(2, preset="base")[0] == 2.7e-5


def test_an_export_carries_the_head_and_its_labels(classifier, tmp_path):
    classifier.export(tmp_path)
    again, texts = tfm.load(tmp_path), [text for text, _ in LABELLED[:9]]
    assert (again.task, again.labels, again.predict(texts)) == (
        "classify",
        classifier.labels,
        classifier.predict(texts),
    )
    assert isinstance(again, tfm.Encoder)
    assert_same(again.embed(texts), classifier.embed(texts))


@pytest.mark.slow
def test_freezing_trains_the_head_alone_from_the_command_line(encoder, tmp_path, command):
    (tmp_path / "a.csv").write_text("".join(f"{label},{text}\n" for text, label in LABELLED), encoding="utf-8")
    arguments = ["--model", encoder.folder, "--train", tmp_path / "a.csv", "--out", tmp_path / "run", "--freeze"]
    assert command("finetune", "classify", *arguments, *flags(QUICK))[0] == 0
    body = {name: part for name, part in tfm.load(tmp_path / "run").params["params"].items() if name != "head"}
    assert_same(body, {name: encoder.params["params"][name] for name in body})
    assert json.loads(command("evaluate", tmp_path / "run", "--data", tmp_path / "a.csv")[1])["accuracy"] > 50
    assert "already finished" in command("finetune", "classify", *arguments, *flags(QUICK))[2]


@pytest.mark.slow
def test_regression_learns_labels_of_any_scale_and_exports_them(encoder, tmp_path):
    rows = [(text, "oak", 5000 + 1000 * NAMES.index(label)) for text, label in LABELLED]
    model = tfm.finetune("regress", encoder, rows, **QUICK)
    assert model.evaluate(rows)["rmse"] < 300
    model.export(tmp_path)
    assert tfm.load(tmp_path).predict(["ant bee\toak"])[0] == pytest.approx(
        model.predict([("ant bee", "oak")])[0], 1e-5
    )
    with pytest.raises(tfm.UserError, match="line 2 has 1 text; .* a pair"):
        model.predict(["a\tb", "no tab"])


@pytest.mark.slow
def test_a_tagger_learns_and_tags_raw_text_of_any_length(encoder):
    tagger = tfm.finetune("tag", encoder, TAGGED, **QUICK)
    assert tagger.evaluate(TAGGED)["f1"] > 95
    (found,) = tagger.predict(["ant red " * 9 + " Oak fly"], length=8)
    assert [(e["text"], e["start"], e["label"]) for e in found["entities"]] == [("Oak", 73, "TREE")]


@pytest.mark.slow
def test_question_answering_learns_to_answer_and_to_abstain(encoder):
    rows = [("pine", " ".join(words), words[tags.index("B-TREE")]) for words, tags in TAGGED]
    rows += [("pine", f"{a} {b} {c}", None) for a, _, c in WORDS[::6] for b in ("fog", "hail")]
    model = tfm.finetune("qa", encoder, rows, **QUICK | {"steps": 160})
    assert model.evaluate(rows)["exact_match"] > 95
    found = model.predict(["pine\tred ELM ant", "pine\tant fog red"])
    assert [(record["answer"], record["start"]) for record in found] == [("ELM", 4), ("", 0)]
    assert_same(*(one.params["params"]["embedding"]["table"] for one in (model, encoder)))


@pytest.mark.parametrize("options", [{}, {"positions": "rope", "norm": "pre"}, {"positions": "alibi"}])
def test_features_at_a_few_places_equal_those_of_whole_rows(tmp_path, options):
    model = random_encoder(tmp_path, **options)
    tokens, indices = tfm.Tokens.pack([[[2, 9, 8, 3], [2, 7, 3]], [[2, 6, 5, 4, 3]]], 8), np.array([[0, 5], [3, 1]])
    whole = jax.jit(model.module.apply)(model.params, tokens)
    fast = model.module.clone(operations=CPU, remat=not options)
    few = jax.jit(lambda p: fast.apply(p, tokens, None, None, indices, method="features"))(model.params)
    assert_close(few, np.take_along_axis(whole, indices[..., None], 1))


def test_word_features_are_the_states_of_their_tokens(encoder):
    words, tokenizer = ["oak", "猫狗", "don't"], encoder.tokenizer
    ids = [tokenizer.cls_id, *tokenizer.encode(" ".join(words)), tokenizer.sep_id]
    states = np.asarray(jax.jit(encoder.module.apply)(encoder.params, tfm.Tokens.pad([ids]))[0])
    first, empty, long = encoder.embed_words([words, [], ["oak"] * 100], pooling="first")
    assert_close(first, states[[1, 2, 4]])
    assert_close(encoder.embed_words([words])[0], np.stack([states[1], states[2:4].mean(0), states[4:-1].mean(0)]))
    assert (empty.shape, long.shape) == ((0, 16), (100, 16))


def test_the_embedder_works_in_a_pipeline_a_grid_search_and_a_pickle(encoder):
    texts, labels = map(list, zip(*LABELLED, strict=True))
    pipeline = make_pipeline(Embedder(encoder.folder), LogisticRegression(C=100, max_iter=1000))
    search = GridSearchCV(pipeline, {"embedder__pooling": ["cls", "mean"], "embedder__layers": [0]}, cv=2).fit(
        texts, labels
    )
    assert search.best_params_["embedder__pooling"] == "mean"  # at layer 0, [CLS] has seen no text
    assert pickle.loads(pickle.dumps(search)).score(texts, labels) > 0.9
    assert_same(
        clone(Embedder(encoder, layers=(0, 1))).transform(np.array(texts)[:, None]), encoder.embed(texts, layers=(0, 1))
    )


def test_a_probe_scores_each_layer(encoder):
    found = tfm.probe("tag", encoder, TAGGED)
    assert (found.metric, len(found.scores)) == ("f1", 2)
    assert found.scores[0] > 90
    assert found.plot().axes[0].lines[0].get_ydata().tolist() == found.scores


@pytest.mark.slow
@pytest.mark.slowest
def test_one_device_and_eight_fine_tune_and_score_alike(encoder):
    script = f"""
import json, sys, tfm
rows = {LABELLED}
options = {{"steps": 9, "learning_rate": 0.01, "dtype": "float32", sys.argv[1]: True}}
model = tfm.finetune("classify", {str(encoder.folder)!r}, rows, **options)
scores = [model.evaluate((rows * 9)[:count])["confusion"]["counts"] for count in (1, 7, 1001)]
print(json.dumps([scores, model.predict(["oak elm"])[0]["score"]]))
"""
    processes = start(["-c", script, "pmap"], 1), start(["-c", script, "fsdp"], 8)
    one, eight = (json.loads(output.splitlines()[-1]) for output in finish(*processes))
    assert [np.sum(counts) for counts in eight[0]] == [1, 7, 1001]
    assert eight == [one[0], pytest.approx(one[1], abs=1e-3)]
