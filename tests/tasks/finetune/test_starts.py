"""What a run starts with: the examples that it holds out, and its head."""

import numpy as np
import pytest

from tests.tasks.finetune.test_problems import TOKENIZER
from tests.toy import TOPICS, assert_same, job_for, problem_of, random_encoder, with_random_head
from tfm.catalogue import problem_named
from tfm.data.readers.examples import Columns, digest_examples, hold_out
from tfm.tasks.finetune.model import predictor_of
from tfm.tasks.finetune.sources import split

PAIRS = [(f"{a} {b}", b) for a in TOPICS[0].split() for b in TOPICS[1].split()]


def with_a_head(folder, kind, metadata):
    encoder = random_encoder(folder, layers=1)
    problem = problem_of(kind, metadata, encoder.tokenizer, 32)
    return with_random_head(encoder, problem)


def first_model(kind, start, rows, folder):
    job = job_for(kind, folder / "run", model=start, train=rows, valid=rows)
    return predictor_of(start.backbone, job.task.problem, job.params["params"]["head"])


def test_a_cross_encoder_keeps_its_head_in_the_units_of_the_labels(tmp_path, capsys):
    start = with_a_head(tmp_path, "regress", {})
    labels = [500 + 40 * record["score"] for record in start.predict(PAIRS)]
    model = first_model("regress", start, [(*pair, y) for pair, y in zip(PAIRS, labels, strict=True)], tmp_path)
    assert np.ptp(labels) > 1
    assert [record["score"] for record in model.predict(PAIRS)] == pytest.approx(labels, abs=0.01)
    assert "training goes on from it" in capsys.readouterr().err


def test_a_cross_encoder_keeps_its_head_to_choose_with(tmp_path):
    start = with_a_head(tmp_path, "regress", {})
    model = first_model("choose", start, [("ant", "oak", "elm", 0), ("bee", "oak", "elm", 1)], tmp_path)
    assert_same(model.params["params"]["head"], start.params["params"]["head"])


def test_a_head_is_kept_for_its_labels_in_another_order(tmp_path):
    start = with_a_head(tmp_path, "classify", {"labels": ["C", "A", "B"]})
    model = first_model("classify", start, [(*pair, "abc"[n % 3]) for n, pair in enumerate(PAIRS)], tmp_path)
    (before,), (after,) = start.predict(PAIRS[:1]), model.predict(PAIRS[:1])
    assert after["scores"] == pytest.approx({label.lower(): p for label, p in before["scores"].items()}, abs=1e-6)


def test_a_head_that_is_replaced_is_named(tmp_path, capsys):
    start = with_a_head(tmp_path, "classify", {"labels": ["yes", "no"]})
    model = first_model("regress", start, [(*pair, n) for n, pair in enumerate(PAIRS)], tmp_path)
    assert model.params["params"]["head"]["output"]["bias"].shape == (1,)
    assert "head for classify (yes, no) does not suit these examples, so a new one" in capsys.readouterr().err


def read(kind, rows):
    examples, metadata = problem_named(kind).training_examples(rows, Columns())
    return problem_of(kind, metadata, TOKENIZER, 16), examples


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("classify", [(spell(f"text {n}"), n % 2) for n in range(60) for spell in (str.lower, str.upper)]),
        ("regress", [(*(f"a {n}", f"b {n}")[::order], n) for n in range(60) for order in (1, -1)]),
        ("embed", [(f"query {n // 2}", f"passage {n}") for n in range(120)]),
    ],
)
def test_no_text_that_is_held_out_is_trained_on(kind, rows):
    parts = split(*read(kind, rows), None, Columns())
    trained, held = ({text.lower() for example in part for text in example.texts} for part in parts)
    assert [len(part) for part in parts] == [96, 24]
    assert not trained & held


def test_a_run_that_held_out_one_order_of_a_pair_resumes_so_with_a_warning(capsys):
    problem, examples = read("regress", [(*(f"a {n}", f"b {n}")[::order], n) for n in range(60) for order in (1, -1)])
    parts = hold_out(examples, 500, problem.group, problem.classes)
    earlier = {"inputs": {"validation data": digest_examples(parts[1])}}
    assert split(problem, examples, None, Columns(), earlier) == parts
    assert "validation examples are also trained on" in capsys.readouterr().err


def test_one_validation_example_that_is_trained_on_gets_a_warning(capsys):
    problem, examples = read("classify", [(f"text {n}", n % 2) for n in range(60)])
    split(problem, examples, [(f"Text {n}", n % 2) for n in range(90, 58, -1)], Columns())
    err = capsys.readouterr().err
    assert "1 of the 32 validation examples are also trained on" in err
    assert "line 32, 'Text 59'" in err
