"""A pretrained model says which lines it could not read well."""

import numpy as np
import pytest

import tfm
from tests.toy import random_encoder
from tfm.inference.lines import Lines

UNKNOWN = "is mostly unknown to this model's vocabulary, so its result says little about it"


@pytest.fixture(scope="module")
def encoder():
    return random_encoder("bert", layers=1)


@pytest.mark.parametrize("method", ["embed", "score"])
def test_lines_of_unknown_tokens_are_counted_and_the_first_is_shown(encoder, capsys, method):
    lines = ["oak elm pine 🌲", "", "ขอบคุณมาก!!", "🌲 🌲 birch", "🌧"]
    getattr(encoder, method)(Lines(lines, [f"a.txt, line {number}" for number in range(11, 16)]))
    assert capsys.readouterr().err == f"warning: a.txt, line 13 {UNKNOWN} (3 lines in all): 'ขอบคุณมาก!!'\n"


def test_so_are_those_to_fill_and_those_to_label(encoder, capsys, tmp_path, command):
    encoder.fill_mask(["oak [MASK]", "🌲 🌲 [MASK]"])
    assert f"line 2 {UNKNOWN} (1 line in all)" in capsys.readouterr().err
    examples = [(f"{word} " * n, word) for word in ("oak", "rain") for n in range(1, 9)]
    tfm.finetune("classify", encoder, examples, steps=1, out=tmp_path / "run")
    (tmp_path / "a.txt").write_text("oak\nrain\n")
    (tmp_path / "b.txt").write_text("oak\nขอบคุณมาก\n", encoding="utf-8")
    status, _, said = command("predict", tmp_path / "run", "--input", tmp_path / "a.txt", "--input", tmp_path / "b.txt")
    assert (status, said) == (0, f"warning: {tmp_path}/b.txt, line 2, {UNKNOWN} (1 line in all): 'ขอบคุณมาก'\n")


def test_a_prompt_does_not_hide_them(encoder, capsys):
    encoder.embed(["oak", "🌧"], prompt="oak elm pine ")
    assert f"line 2 {UNKNOWN} (1 line in all)" in capsys.readouterr().err


def test_word_vectors_tell_a_line_of_zeros_from_one_with_few_known_words(tmp_path, capsys):
    (tmp_path / "vectors.txt").write_text("2 2\noak 1 0\nelm 0 1\n")
    vectors = tfm.load(tmp_path / "vectors.txt").embed(["oak elm yew", "yew", "oak larch maple"])
    np.testing.assert_allclose(vectors, [[0.5, 0.5], [0, 0], [1, 0]])
    zeros, few = capsys.readouterr().err.splitlines()
    assert "line 2 has no word with a vector, so it gets zeros (1 line in all): 'yew'" in zeros
    assert f"line 3 {UNKNOWN} (1 line in all)" in few


@pytest.mark.parametrize("method", ["embed", "score", "fill_mask"])
@pytest.mark.parametrize("line", [float("nan"), None])
def test_a_line_that_is_no_text_is_refused_by_its_place(encoder, method, line):
    with pytest.raises(tfm.UserError, match=f"a.csv, row 8 is not text: {line}"):
        getattr(encoder, method)(Lines(["[MASK]", line], ["a.csv, row 7", "a.csv, row 8"]))
