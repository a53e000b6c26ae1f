"""A translator knows its languages, and finds them in a table that it is scored on."""

import json

import pytest

import tfm
from tests.toy import QUICK, toy_pairs
from tfm.data.readers.pairs import languages_of, open_pairs

PAIRS = toy_pairs(60)


def write(path, header, rows):
    path.write_text("".join(",".join(row) + "\n" for row in [header, *rows]), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    table = write(folder / "train.csv", ["zh", "en"], [pair[::-1] for pair in PAIRS])
    return tfm.train(pairs=table, languages=["en", "zh"], steps=1, out=folder / "run", **QUICK)


def first_source(model, table, **options):
    model.evaluate(pairs=table, beam=1, predictions=table.with_suffix(".jsonl"), **options)
    return json.loads(table.with_suffix(".jsonl").read_text(encoding="utf-8").splitlines()[0])["input"]


@pytest.mark.parametrize("header", [["zh", "en"], ["Chinese", "English"], ["zh-CN", "en_US"], ["中文", "英文"]])
def test_a_runs_own_languages_are_read_in_whatever_order_they_stand(run, tmp_path, header):
    assert first_source(run, write(tmp_path / "test.csv", header, [PAIRS[0][::-1]])) == PAIRS[0][0]


def test_columns_that_are_given_stand_and_a_prefix_names_its_own_languages(run, tmp_path):
    table = write(tmp_path / "test.csv", ["en", "zh"], PAIRS[:1])
    assert first_source(run, table, columns=["zh", "en"]) == PAIRS[0][1]
    assert open_pairs(None, None, table, None, expected=["Chinese", "English"]).languages == ["zh", "en"]


def test_a_table_of_other_languages_is_refused(run, tmp_path):
    with pytest.raises(tfm.UserError, match="has the columns fr, en, and this model translates en to zh"):
        run.evaluate(pairs=write(tmp_path / "test.csv", ["fr", "en"], PAIRS[:1]))


def test_the_names_of_aligned_files_give_the_languages_if_all_agree(tmp_path):
    for name in "a.fi-sw.fi", "a.fi-sw.sw", "b.fi", "b.sw", "c.de":
        (tmp_path / name).write_text("text\n")

    def languages(sources, targets):
        return languages_of(open_pairs([tmp_path / x for x in sources], [tmp_path / x for x in targets], None, None))

    assert languages(["a.fi-sw.fi", "b.fi"], ["a.fi-sw.sw", "b.sw"]) == ["fi", "sw"]
    assert languages(["b.fi", "b.sw"], ["b.sw", "b.fi"]) is None
    assert languages(["b.fi"], ["c.de"]) is None
