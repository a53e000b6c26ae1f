import json

import pytest

from tfm import UserError
from tfm.data.readers.examples import Columns
from tfm.metrics.texts import answer_scores
from tfm.tasks.qa.problem import Answering
from tfm.tasks.qa.squad import read_squad

CONTEXT = "A cat saw the cat in Paris."


def squad(text="cat", start=14):
    questions = [
        {"question": "Why?", "answers": [], "plausible_answers": [{"text": "x"}], "is_impossible": True},
        {"answers": [{"text": text, "answer_start": start}], "question": "Whom?"},
    ]
    return json.dumps({"version": "2", "data": [{"paragraphs": [{"qas": questions, "context": CONTEXT}]}]}, indent=1)


def read(tmp_path, content):
    (tmp_path / "qa.json").write_bytes(content.encode())
    return [example[:2] for example in read_squad(tmp_path / "qa.json")]


def test_nested_json_and_json_lines_read_alike_and_a_shifted_start_is_mended(tmp_path, capsys):
    wanted = [(("Why?", CONTEXT), ()), (("Whom?", CONTEXT), (("cat", 14),))]
    flat = [("Why?", {"text": [], "answer_start": []}), ("Whom?", {"text": ["cat"], "answer_start": [14]})]
    assert (
        read(tmp_path, "\n".join(json.dumps({"question": q, "context": CONTEXT, "answers": a}) for q, a in flat))
        == wanted
    )
    assert read(tmp_path, "\ufeff" + squad().replace("\n", "\r\n")) == wanted
    assert not capsys.readouterr().err
    assert read(tmp_path, squad(start="12")) == wanted
    assert "answer_start" in capsys.readouterr().err


def test_an_answer_that_is_not_in_its_context_is_refused_with_its_line(tmp_path):
    line = next(n for n, text in enumerate(squad().splitlines(), 1) if "Whom?" in text)
    (tmp_path / "qa.json").write_text(squad("dog"))
    with pytest.raises(UserError, match=f"qa.json, line {line}, answers 'Whom.' with 'dog', which is not in"):
        Answering.training_examples(tmp_path / "qa.json", Columns())
    with pytest.raises(UserError, match="qa.json, line .*no 'context' field"):
        read(tmp_path, squad().replace("context", "passage"))


@pytest.mark.parametrize(
    ("guess", "answers", "scores"),
    [
        ("The U.S. army!", ["us Army"], (1, 1)),
        ("red red fox", ["a dog", "the red fox ran off"], (0, 2 * 2 / 7)),
        ("", [], (1, 1)),
        ("fox", [], (0, 0)),
        ("", ["fox"], (0, 0)),
    ],
)
def test_exact_match_and_f1(guess, answers, scores):
    assert answer_scores(guess, answers) == pytest.approx(scores)


def test_chinese_answers_overlap_by_characters():
    assert answer_scores("北京。", ["北京大学"], by_characters=True) == pytest.approx((0, 2 * 2 / 6))
