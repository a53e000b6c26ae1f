"""Each problem's windows, losses and decisions, with logits that the test chooses."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn import metrics

from tests.toy import problem_of
from tfm import UserError
from tfm.data.datasets.windows import WindowRows
from tfm.data.readers.examples import Columns
from tfm.data.tokenizers.wordpiece import SPECIAL, WordPiece
from tfm.inference.lines import lines_of
from tfm.metrics.classes import class_scores
from tfm.tasks.classify.problem import Classification
from tfm.tasks.qa.problem import Answering
from tfm.tasks.tag.problem import Tagging

TOKENIZER = WordPiece([*SPECIAL, *"abcei北京在@.", "##b", "##e"], lowercase=True)


def made(kind, rows, **options):
    examples, metadata = kind.training_examples(rows, Columns())
    problem = kind(metadata, kind.Options(**options), TOKENIZER, 16)
    return problem, examples, problem.readings(examples, lines_of(examples))


def perfect(problem, reading):
    """The logits of a model that has learned its targets."""
    targets = [np.asarray(window.targets) for window in reading.windows]
    return [9.0 * (t if t.ndim == 2 else np.eye(problem.outputs)[t]) for t in targets]


@given(st.integers(1, 30), st.integers(1, 60), st.integers(0, 200))
def test_every_context_token_is_in_a_window_however_long_the_question(asked, size, overlap):
    _, _, (reading,) = made(Answering, [("a " * asked, "b " * size, "b")], overlap=overlap)
    assert set().union(*reading.notes.spans) == set(range(size))
    assert max(len(window.ids) for window in reading.windows) <= 16


@pytest.mark.parametrize("before", ["İ İ ", "e\u0301e\u0301 ", "北京在", "🙂 👩‍👩‍👧 ", "a " * 40])
@pytest.mark.parametrize("answer", ["c abb", "ce\u0301"])
def test_an_answer_is_an_exact_slice_of_its_context(before, answer):
    context = f"{before}{answer} ."
    problem, (example,), (reading,) = made(Answering, [("a", context, answer)])
    found = problem.decide(example, reading, perfect(problem, reading))
    assert (found["answer"], found["start"], found["end"]) == (answer, len(before), len(before + answer))


@given(st.integers(0, 10**6), st.booleans())
def test_the_answer_is_the_best_span_of_any_window(seed, abstain):
    problem, (example,), (reading,) = made(Answering, [("a", "b " * 30, "b")], max_answer=3, abstain=abstain)
    logits = [np.random.default_rng([seed, n]).normal(size=(len(w.indices), 2)) for n, w in enumerate(reading.windows)]
    for window in logits:
        window[0] += 2.5
    spans = [
        (window[i + 1, 0] + window[j + 1, 1], 2 * span[i], 2 * span[j] + 1)
        for window, span in zip(logits, reading.notes.spans, strict=True)
        for i, j in itertools.combinations_with_replacement(range(len(span)), 2)
        if j - i < 3
    ]
    best = max(spans + [(min(window[0].sum() for window in logits), 0, 0)] * abstain)
    found = problem.decide(example, reading, logits)
    assert (found["start"], found["end"]) == best[1:]


def test_the_span_loss_of_packed_windows_is_that_of_each_alone():
    problem, _, readings = made(Answering, [("a", "b c " * n + "e", "e") for n in (1, 2, 9)] + [("a", "b", None)])
    rows = WindowRows([window for reading in readings for window in reading.windows])
    batch = rows.batch(np.array([*range(len(rows)), -1]), np.zeros(len(rows) + 1, np.uint32))
    logits = np.random.default_rng(0).normal(size=batch.targets.shape).astype(np.float32)
    alone = [
        -np.sum(log_softmax(x, axis=0) * w.targets) / 2 for x, w in zip(rows.unpack(logits), rows.windows, strict=True)
    ]
    assert float(problem.loss(logits, batch)) == pytest.approx(sum(alone), rel=1e-5)
    assert problem.weight(batch) == len(alone) > len(rows)


def test_an_entity_past_the_length_limit_is_tagged_and_scored():
    words = ["abb", "\u200b"] * 20 + ["北京", "@c"]
    problem, (example,), (reading,) = made(Tagging, [(words, ["O"] * 40 + ["I-LOC", "I-PER"])])
    found = problem.decide(example, reading, perfect(problem, reading))
    assert found["tags"] == ["O"] * 40 + ["B-LOC", "B-PER"]
    assert problem.score([example], [found])["f1"] == 100
    missed = problem.score([example], [{"tags": [*found["tags"][:-1], "O"]}])
    assert (missed["precision"], missed["recall"], missed["classes"]["PER"]["recall"]) == (100, 50, 0)


def test_a_tagger_taught_on_words_finds_their_characters_in_unspaced_text():
    problem, _, (taught,) = made(Tagging, [(["在", "北京", "."], ["O", "B-LOC", "O"])])
    example = problem.parse(" 在北京.", "line 1")
    (entity,) = problem.decide(example, problem.encode([example])[0], perfect(problem, taught))["entities"]
    assert (entity["text"], entity["label"], entity["start"], entity["end"]) == ("北京", "LOC", 2, 4)


def test_class_scores_are_those_of_scikit_learn():
    true, predicted = (
        np.random.default_rng(n).choice(list(some), 50).tolist() for n, some in enumerate(("abc", "abd"))
    )
    scores = class_scores(true, predicted, list("abcde"))
    assert scores["f1"] == pytest.approx(100 * metrics.f1_score(true, predicted, average="macro"))
    assert scores["accuracy"] == pytest.approx(100 * metrics.accuracy_score(true, predicted))
    assert scores["confusion"]["counts"] == metrics.confusion_matrix(true, predicted, labels=list("abcde")).tolist()


def test_labels_are_checked_with_their_file_and_line(tmp_path):
    def table(*labels):
        (tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(f"a b c\t{label}\n" for label in labels))
        return tmp_path / "a.tsv"

    problem, *_ = made(Classification, table("Yes", "1"))
    assert [example.label for example in problem.read(table("YES", "1.0"), Columns())] == ["Yes", "1"]
    with pytest.raises(UserError, match="a.tsv, line 3, has the label 'maybe', which training never saw"):
        problem.read(table("Yes", "maybe"), Columns())
    with pytest.raises(UserError, match="a.tsv, line 2, and every row after it have the label 'Yes'"):
        made(Classification, table("Yes", "Yes"))
    with pytest.raises(UserError, match="a.tsv, line 4, has the label 'yes', and others have 'Yes'"):
        made(Classification, table("Yes", "No", "yes"))


def test_a_long_pair_loses_the_end_of_its_longer_text_with_a_warning(capsys):
    _, _, (reading, _) = made(Classification, [("a " * 3, "b " * 30, "x"), ("a", "b", "y")])
    assert "".join(TOKENIZER.pieces(reading.windows[0].ids)) == "[CLS]aaa[SEP]" + "b" * 10 + "[SEP]"
    assert "line 1, is longer than 16 tokens" in capsys.readouterr().err


def test_the_scores_of_the_reviewed_answers_average_to_the_reported_one():
    rows = [("Who?", "The old grey cat sat on the mat. " * 4, "old grey cat"), ("谁？", "红色的猫坐着。", "红色的猫")]
    problem, examples, _ = made(Answering, rows)
    predictions = [{"answer": answer, "score": 1.0} for answer in ("grey cat", "红色")]
    reviewed = [review["f1"] for review in problem.reviews(examples, predictions)]
    assert np.mean(reviewed) == pytest.approx(problem.score(examples, predictions)["f1"])


@pytest.mark.parametrize(
    "line", [float("nan"), None, 7, b"", np.array(1.0), ("a", float("nan")), "a\t\ud800"], ids=ascii
)
@pytest.mark.parametrize("kind", ["classify", "regress", "tag", "choose", "qa"])
def test_a_line_that_is_no_text_is_refused_by_its_number(kind, line):
    problem = problem_of(kind, {"labels": ["a", "b"]}, TOKENIZER, 16)
    with pytest.raises(UserError, match="line 3 is not a text"):
        problem.parse(line, "line 3")
