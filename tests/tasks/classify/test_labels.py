"""Probabilities, several labels, class weights, and the file of predictions."""

import json
import re

import jax
import numpy as np
import pytest
from scipy.special import expit, log_softmax
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils.class_weight import compute_sample_weight

import tfm
from tests.toy import TOPICS, problem_of, random_encoder, toy_pairs, with_random_head
from tfm.catalogue import problem_named
from tfm.data.datasets.windows import WindowRows
from tfm.data.readers.examples import Columns
from tfm.metrics.classes import label_set_scores
from tfm.tasks.classify.problem import Classification, ClassifyingConfig

KINDS = {"ant": "insect", "oak": "树", "red": "colour"}
TEXTS = [f"{a} {b} fog" for a in [*KINDS, "hail", "snow"] for b in [*KINDS, "wind", "rain"]]
SEVERAL = [(text, sorted({KINDS[word] for word in text.split() if word in KINDS})) for text in TEXTS]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return random_encoder(tmp_path_factory.mktemp("encoder"), layers=1)


@pytest.fixture(scope="module")
def tagger(encoder):
    options = {"steps": 150, "learning_rate": 0.01, "dropout": 0.0, "eval_every": 150, "dtype": "float32"}
    return tfm.finetune("classify", encoder, SEVERAL, SEVERAL, **options)


def read(tmp_path, cells, name="a.csv", **options):
    quoted = (cell.replace('"', '""') for cell in cells)
    (tmp_path / name).write_text("text,label\n" + "".join(f'text {n},"{cell}"\n' for n, cell in enumerate(quoted)))
    examples, metadata = Classification.training_examples(tmp_path / name, Columns(), ClassifyingConfig(**options))
    return [example.label for example in examples], metadata


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["['food']", "['food', 'price']", "[]"], {}),
        (['["food"]', '["food","price"]', ""], {}),
        (["['food']", "['food' 'price']", "[]"], {}),
        (["('food',)", "('food', 'price', 'food')", "()"], {}),
        (["food", "['food', 'price']", "[]"], {}),
        (["food", "food, price", ""], {"multi_label": True}),
        (["[food]", "[food, price]", "[]"], {"multi_label": True}),
        (["food#", "food # price", ""], {"label_separator": "#"}),
    ],
)
def test_lists_of_labels_are_read_however_they_were_saved(tmp_path, cells, options):
    labels, metadata = read(tmp_path, cells, **options)
    assert labels == [("food",), ("food", "price"), ()]
    assert (metadata["labels"], metadata["multi_label"]) == (["food", "price"], True)


def test_zeros_and_ones_are_marks_and_other_numbers_are_labels(tmp_path):
    assert read(tmp_path, ["[0, 1, 0]", "[1.0, 0.0, 1.0]", "[0. 0. 0.]"])[0] == [("1",), ("0", "2"), ()]
    assert read(tmp_path, ["[0, 1]", "[1]", "[10]"])[0] == [("0", "1"), ("1",), ("10",)]


def test_marks_may_be_booleans_or_empty_and_later_files_are_read_as_training_was(tmp_path, encoder):
    assert read(tmp_path, ["[true, false]", "[]", "[True, True]"])[0] == [("0",), (), ("0", "1")]
    numbered = untrained(encoder, "classify", [("oak", [0, 1]), ("ant", [2])])
    assert numbered.problem.read([("oak", [0, 1])], Columns())[0].label == ("0", "1")
    marked = untrained(encoder, "classify", [("oak", [0, 1]), ("ant", [1, 1])])
    assert marked.problem.read([("oak", [0, 1])], Columns())[0].label == ("1",)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["(0, 18]", "[18, 65)", "(65, 99)"], {}),
        (["[18-25]", "[other]"], {}),
        (["[1, 2]", '["a"]'], {"multi_label": False}),
    ],
)
def test_a_class_may_have_brackets_in_its_name(tmp_path, cells, options):
    assert read(tmp_path, cells, **options)[0] == cells


def test_one_label_that_may_be_absent_will_do(tmp_path):
    assert read(tmp_path, ["['toxic']", "[]"])[1]["labels"] == ["toxic"]


def test_lists_in_json_lines_are_several_labels(tmp_path):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": t, "labels": x}) + "\n" for t, x in SEVERAL))
    examples, _ = Classification.training_examples(tmp_path / "a.jsonl", Columns())
    assert [(example.texts[0], list(example.label)) for example in examples] == SEVERAL


def test_joined_labels_are_classes_with_a_warning_that_names_the_flags(tmp_path, capsys):
    assert read(tmp_path, ["food", "price", "food#price"])[1]["labels"] == ["food", "food#price", "price"]
    assert re.search(
        "line 4, has the label 'food#price'.* --multi-label --label-separator '#'", capsys.readouterr().err
    )
    read(tmp_path, ["R&B", "very good", "good"])
    assert "--multi-label" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["a", "b", ""], {}, "line 4, has an empty label.*--multi-label"),
        (["['a']", "[['b'], 'c']"], {}, "line 3, has the label .* not a plain list"),
        (["['a']", "['A', 'b']"], {}, "spell them alike"),
        (["[0.9, 0.1]", "[0, 1]"], {}, "round its probabilities"),
        (["a", '{"a": 1, "b": 0}'], {"multi_label": True}, "not a plain list"),
        (["[]", "[]"], {}, "two classes or more"),
        (["a", "b"], {"threshold": 0.3}, "--threshold is for"),
    ],
)
def test_unclear_labels_are_refused(tmp_path, cells, options, message):
    with pytest.raises(tfm.UserError, match=message):
        read(tmp_path, cells, **options)


@pytest.mark.slow
def test_each_label_is_learned_and_has_its_own_probability(tagger, command):
    lines = "ant oak fog\nhail wind fog\n\n"
    found = [json.loads(line) for line in command("predict", tagger.folder, stdin=lines)[1].splitlines()]
    assert [record["labels"] for record in found] == [["insect", "树"], [], []]
    tokenizer = tagger.tokenizer
    logits = tagger.logits(
        tagger.params, tfm.Tokens.pad([tokenizer.add_special_tokens(tokenizer.encode("ant oak fog")).ids])
    )
    assert found[0]["scores"] == pytest.approx(dict(zip(tagger.labels, expit(logits[0]), strict=True)), abs=1e-5)
    least = min(found[1]["scores"].values())
    assert tagger.predict(["hail wind fog"], threshold=least * 0.99)[0]["labels"] == tagger.labels
    assert tagger.evaluate(SEVERAL)["f1"] == 100


@pytest.mark.slow
def test_an_export_is_still_multi_label(tagger, tmp_path):
    tagger.export(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["problem_type"] == "multi_label_classification"
    assert tfm.load(tmp_path).predict(TEXTS) == tagger.predict(TEXTS)


def test_the_scores_of_sets_are_scikit_learns():
    rng, names = np.random.default_rng(0), list("abcd")
    true, predicted = ([[name for name in names if rng.random() < 0.3] for _ in range(40)] for _ in range(2))
    marks = [MultiLabelBinarizer(classes=names).fit_transform(side) for side in (true, predicted)]
    scores = label_set_scores(true, predicted, names)
    expected = [metrics.f1_score(*marks, average=kind) for kind in ("micro", "macro")] + [
        metrics.accuracy_score(*marks)
    ]
    assert [scores[name] / 100 for name in ("f1", "macro_f1", "accuracy")] == pytest.approx(expected)


def loss_and_logits(encoder, rows):
    options = ClassifyingConfig(class_weights="balanced")
    examples, metadata = Classification.training_examples(rows, Columns(), options)
    problem = Classification.of(metadata, options, encoder.tokenizer, 32)
    batch = WindowRows([reading.windows[0] for reading in problem.encode(examples)]).batch(np.arange(1), np.zeros(1))
    logits = np.random.default_rng(0).normal(size=(*batch.valid.shape, problem.outputs)).astype(np.float32)
    assert batch.valid.sum() == len(rows)
    return float(problem.loss(logits, batch)), logits[batch.valid], batch.targets[batch.valid]


def test_balanced_weights_are_scikit_learns(encoder):
    loss, logits, targets = loss_and_logits(encoder, [("oak", label) for label in "aaaaabbc"])
    losses = -log_softmax(logits, axis=1)[np.arange(8), targets]
    assert loss == pytest.approx(losses @ compute_sample_weight("balanced", targets), rel=1e-5)

    loss, logits, marks = loss_and_logits(
        encoder, [("oak", labels) for labels in (["a"], ["a", "b"], ["a"], [], ["a"])]
    )
    losses = -np.log(expit(np.where(marks, logits, -logits)))
    assert loss == pytest.approx(
        sum(losses[:, n] @ compute_sample_weight("balanced", marks[:, n]) for n in (0, 1)), rel=1e-5
    )


def untrained(encoder, kind, rows):
    examples, metadata = problem_named(kind).training_examples(rows, Columns())
    problem = problem_of(kind, metadata, encoder.tokenizer, 32)
    return with_random_head(encoder, problem, lambda init: init(jax.random.key(0)))


def records(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_a_classifier_gives_every_probability_and_writes_each_rows_answer(encoder, tmp_path, command):
    untrained(encoder, "classify", [("oak", "tree"), ("ant", "bug"), ("red", "色")]).save(tmp_path / "model")
    (tmp_path / "a.csv").write_text("text,label\noak elm,Tree\n\nant,bug\n")
    _, out, _ = command(
        "evaluate", tmp_path / "model", "--data", tmp_path / "a.csv", "--predictions", tmp_path / "p.jsonl"
    )
    found, guesses = records(tmp_path / "p.jsonl"), tfm.load(tmp_path / "model").predict(["oak elm", "ant"])
    assert [(x["line"], x["input"], x["expected"]) for x in found] == [(2, "oak elm", "tree"), (4, "ant", "bug")]
    assert [(x["predicted"], x["score"]) for x in found] == [(x["label"], x["score"]) for x in guesses]
    assert json.loads(out)["accuracy"] == 50 * sum(x["correct"] for x in found)
    assert (list(guesses[0]["scores"]), sum(guesses[0]["scores"].values())) == (["bug", "tree", "色"], pytest.approx(1))
    assert guesses[0]["score"] == max(guesses[0]["scores"].values())


@pytest.mark.parametrize(
    ("kind", "rows", "expected", "field"),
    [
        ("classify", [("oak", ["a", "b"]), ("ant", [])], ["a", "b"], "labels"),
        ("regress", [("oak", "elm", 4.5), ("ant", "red", 1.0)], 4.5, "score"),
        ("tag", [(["oak", "ant"], ["N", "V"])], ["N", "V"], "tags"),
        ("choose", [("oak", "elm", "ant", 0), ("ant", "elm", "bee", 1)], 0, "label"),
        ("qa", [("oak", TOPICS[1], "elm pine")], ["elm pine"], "answer"),
    ],
)
def test_every_task_writes_the_right_answer_beside_its_own(encoder, tmp_path, kind, rows, expected, field):
    model = untrained(encoder, kind, rows)
    model.evaluate(rows, predictions=tmp_path / "p.jsonl")
    first = records(tmp_path / "p.jsonl")[0]
    assert (first["line"], first["expected"]) == (1, expected)
    assert first["predicted"] == pytest.approx(model.predict([first["input"]])[0][field], abs=1e-5)
    assert isinstance(first["score"], float)


def test_a_translator_writes_them_too_and_never_over_its_data(translator, tmp_path):
    (a, right), (b, _) = toy_pairs(2)
    (tmp_path / "a.tsv").write_text(f"en\tzh\n{a}\t{right}\n\n{b}\t鱼鱼。\n", encoding="utf-8")
    translator.evaluate(pairs=tmp_path / "a.tsv", predictions=tmp_path / "p.jsonl")
    found = records(tmp_path / "p.jsonl")
    assert [(x["line"], x["input"], x["expected"], x["correct"]) for x in found] == [
        (2, a, right, True),
        (4, b, "鱼鱼。", False),
    ]
    assert [(x["predicted"], x["score"]) for x in found] == [
        (x.text, x.confidence) for (x,) in translator.search([a, b])
    ]
    assert found[1]["chrf"] < found[0]["chrf"] == 100
    with pytest.raises(tfm.UserError, match="which is the data"):
        translator.evaluate(pairs=tmp_path / "a.tsv", predictions=tmp_path / "a.tsv")
