"""The linear probe that a head starts as, its calibration, and what a run keeps and says."""

import json
import random
import re
from collections import Counter

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge

import tfm
from tests.toy import TOPICS, assert_close, job_for, problem_of, random_encoder, records, settings, with_random_head
from tfm.errors import UserError
from tfm.interop.huggingface.heads import PLAIN
from tfm.metrics.classes import calibration_error
from tfm.tasks.finetune.linear import IDENTITY, SIGMOID, SOFTMAX, Regressor, Targets
from tfm.tasks.finetune.verdict import say_verdict

NAMES = ["insect", "树", "colour", "weather"]
QUICK = {"eval_every": 4, "dtype": "float32"}


def labelled(count, seed=0, noise=0.0):
    rng = random.Random(seed)
    texts = [" ".join(rng.choices(TOPICS[n % 4].split(), k=6)) for n in range(count)]
    return [(text, rng.choice(NAMES) if rng.random() < noise else NAMES[n % 4]) for n, text in enumerate(texts)]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return random_encoder(tmp_path_factory.mktemp("encoder"), layers=1)


def targets(link, values):
    return Targets(link, np.float32(values), np.ones((len(values), 1), np.float32))


def test_the_probe_is_scikit_learns():
    rng = np.random.default_rng(0)
    x = np.float32(3 + rng.normal(size=(200, 6)) * [1, 1, 2, 5, 0.1, 1])
    scores = x[:, :3] + rng.normal(size=(200, 3))
    scaled = (x - x.mean(axis=0)) / np.linalg.norm(x - x.mean(axis=0), axis=1).mean()

    def logits(link, values):
        return Regressor(x, targets(link, values), whitened=False).fitted(0.1)(x)

    classes, marks, theirs = scores.argmax(axis=1), scores[:, :1] > 3, LogisticRegression(C=10, tol=1e-8)
    wanted = theirs.fit(scaled, classes).predict_proba(scaled)
    assert_close(softmax(logits(SOFTMAX, np.eye(3)[classes]), axis=1), wanted, 0.02)
    assert_close(expit(logits(SIGMOID, marks)), theirs.fit(scaled, marks[:, 0]).predict_proba(scaled)[:, 1:], 0.02)
    assert_close(logits(IDENTITY, scores), Ridge(0.1).fit(scaled, scores).predict(scaled), 0.02)


def test_the_temperature_undoes_a_known_one_and_few_right_answers_are_not_certainty():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 4))
    drawn = np.eye(4)[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    assert targets(SOFTMAX, drawn).temperature(3 * logits) == pytest.approx(3, rel=0.05)
    right = np.eye(2)[[0, 1] * 4]
    assert softmax(right / targets(SOFTMAX, right).temperature(right), axis=1).max() == pytest.approx(9 / 10, abs=0.01)


def test_the_calibration_error_is_by_ten_equal_bins():
    probabilities, outcomes = [0.91, 1.0, 0.55, 0.51, 0.2], [True, False, True, True, False]
    assert calibration_error(probabilities, outcomes) == pytest.approx(100 * (0.91 + 0.94 + 0.2) / 5)


def test_few_examples_are_all_learned_from_and_the_run_knows_its_own_score(encoder, tmp_path, capsys):
    model = tfm.finetune("classify", encoder, labelled(96, noise=0.3), out=tmp_path)
    log, scores = capsys.readouterr().err, model.evaluate(labelled(1000, seed=1, noise=0.3))
    assert "a linear probe of 96 examples" in log
    assert "compiling" not in log
    reported = float(re.search(r"accuracy (\S+) by cross-validation on 96 examples.*commonest class alone", log)[1])
    assert scores["accuracy"] > 50
    assert abs(reported - scores["accuracy"]) < 10
    assert scores["calibration_error"] < 15
    tfm.finetune("classify", encoder, labelled(96, noise=0.3), out=tmp_path)
    assert "is already finished" in capsys.readouterr().err
    with pytest.raises(UserError, match="holds a probe, which took no steps"):
        tfm.finetune("classify", encoder, labelled(96, noise=0.3), out=tmp_path, epochs=1)


def test_one_example_of_each_class_is_enough(encoder, capsys):
    rows = labelled(4)
    model = tfm.finetune("classify", encoder, rows)
    assert "nothing is left to score the model on" in capsys.readouterr().err
    assert model.evaluate(rows)["accuracy"] == 100


@pytest.mark.parametrize(("kind", "label"), [("classify", lambda name: [name, name[0]]), ("regress", NAMES.index)])
def test_several_labels_and_numbers_get_a_probe_too(encoder, kind, label):
    train, test = ([(text, label(name)) for text, name in labelled(80, seed)] for seed in (0, 1))
    scores = tfm.finetune(kind, encoder, train).evaluate(test)
    assert scores["spearman" if kind == "regress" else "f1"] > 75


def test_holding_out_leaves_each_class_three_quarters(encoder, tmp_path):
    rows = labelled(400) + [(f"fog {word}", f"rare {n}") for n in range(5) for word in TOPICS[n % 4].split()[: n + 1]]
    held = Counter(e.label for e in job_for("classify", tmp_path, model=encoder, train=rows).task.valid_examples)
    assert held.total() >= len(rows) // 5
    assert all(4 * count <= sum(label == name for _, name in rows) for label, count in held.items())


@pytest.mark.parametrize("options", [{}, {"average": 0.5}])
def test_a_run_that_does_harm_keeps_the_probe_of_all_its_examples(encoder, tmp_path, capsys, options):
    rows, texts = labelled(200), [text for text, _ in labelled(8, seed=1)]
    model = tfm.finetune("classify", encoder, rows, out=tmp_path, steps=8, learning_rate=3.0, **QUICK, **options)
    assert "did not clearly beat its starting point" in capsys.readouterr().err
    assert records(tmp_path)[0]["step"] == 0
    alone = tfm.finetune("classify", encoder, rows, steps=0)
    assert_close(*([one["scores"] for one in each.predict(texts)] for each in (model, alone)), 0.01)
    longer = tfm.finetune("classify", encoder, rows, out=tmp_path, steps=12)
    assert longer.predict(texts) == model.predict(texts)


def test_a_callback_gets_the_starting_point_and_may_stop_the_run_there(encoder, tmp_path):
    seen = []
    options = {"out": tmp_path, "steps": 8, "callbacks": [lambda line: seen.append(line["step"]) or line["step"] == 0]}
    tfm.finetune("classify", encoder, labelled(200), **options, **QUICK)
    assert seen == [line["step"] for line in records(tmp_path)] == [0, 1, 1]


def test_a_trained_model_has_the_probabilities_that_it_was_validated_with(encoder, tmp_path):
    train, valid = labelled(200, noise=0.4), labelled(100, seed=1, noise=0.4)
    tfm.finetune("classify", encoder, train, valid, out=tmp_path, steps=8, learning_rate=0.05, **QUICK)
    last, model = records(tmp_path)[-1], tfm.load(tmp_path, checkpoint="latest")
    found = model.predict([text for text, _ in valid])
    loss = -np.mean([np.log(one["scores"][label]) for one, (_, label) in zip(found, valid, strict=True)])
    assert abs(last["valid_temperature"] - 1) > 0.05
    assert loss == pytest.approx(last["valid_loss"], abs=1e-4)


def test_a_head_that_is_kept_reads_what_it_read_and_is_the_starting_point(encoder, tmp_path, capsys):
    first = tfm.finetune("classify", encoder, labelled(40), pooling="cls")
    capsys.readouterr()
    tfm.finetune("classify", first, labelled(40, seed=1), labelled(40), out=tmp_path, steps=4, **QUICK)
    assert "linear probe" not in capsys.readouterr().err
    assert "pooling" not in settings(tmp_path)["facts"]
    assert records(tmp_path)[0]["valid_accuracy"] == first.evaluate(labelled(40))["accuracy"]


@pytest.mark.parametrize("options", [{}, {"positions": "rope"}, {"positions": "rope", "activation": "relu"}])
def test_the_export_opens_again_without_its_pooling_block(tmp_path, options):
    model = tfm.finetune("classify", random_encoder(tmp_path, layers=1, **options), labelled(40))
    model.export(tmp_path / "export")
    again, texts = tfm.load(tmp_path / "export"), [text for text, _ in labelled(8, seed=1)]
    assert json.loads((tmp_path / "export/config.json").read_text())["num_hidden_layers"] == 2
    assert_close(again.params, model.params, 1e-5)

    # As a stock classifier, which is how any other library reads it.
    config = json.loads((tmp_path / "export/config.json").read_text())
    del config["tfm"]
    (tmp_path / "export/config.json").write_text(json.dumps(config))
    stock = tfm.load(tmp_path / "export")
    assert stock.module.config.layers == 2
    assert_close(*([one["scores"] for one in each.predict(texts)] for each in (stock, model)), 1e-4)


@pytest.mark.parametrize(
    ("losses", "accuracy", "warning"),
    [
        ((1.0, 0.5, 0.4, 0.39), 90, None),
        ((1.0, 0.8, 0.6, 0.4), 90, "still learning"),
        ((1.4, 1.39, 1.38, 1.37), 54, "has not clearly learned"),
    ],
)
def test_the_last_lines_warn(encoder, tmp_path, capsys, losses, accuracy, warning):
    task = job_for("classify", tmp_path, model=encoder, train=labelled(40), valid=labelled(100, seed=1)).task
    capsys.readouterr()
    validations = {step: {"loss": loss, "accuracy": accuracy - 20 * loss} for step, loss in enumerate(losses)}
    say_verdict(task.problem, task.examples, task.valid_examples, validations, best=3)
    first, *others = capsys.readouterr().err.splitlines()
    assert first.endswith("the commonest class alone would have 25.0")
    assert [warning in line for line in others] == ([True] if warning else [])


@pytest.mark.slow
def test_a_sentence_embedder_draws_each_of_a_few_classes_together(encoder, capsys):
    start = with_random_head(encoder, problem_of("embed", PLAIN, encoder.tokenizer, 32))
    texts, labels = [text for text, _ in labelled(16)], [NAMES[n // 8] for n in range(16)]
    rows, is_same = list(zip(texts, labels, strict=True)), np.equal.outer(labels, labels)

    def error(model):
        vectors = model.embed(texts, normalize=True)
        return np.square(vectors @ vectors.T - is_same).mean()

    assert error(tfm.finetune("classify", start, rows, steps=0)) == pytest.approx(error(start), rel=1e-4)
    model = tfm.finetune("classify", start, rows, learning_rate=0.01, dropout=0.0, dtype="float32")
    assert error(model) < error(start) / 3
    assert model.evaluate(rows)["accuracy"] == 100
    assert capsys.readouterr().err.count("steps that draw") == 1
