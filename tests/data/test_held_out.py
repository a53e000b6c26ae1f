"""What is held out is not trained on, and validation data that is gets a warning."""

import pytest

from tests.toy import QUICK, job_for, toy_pairs
from tfm.data.datasets.bitext import survey_pairs, warn_of_overlap
from tfm.data.datasets.passages import survey
from tfm.data.readers.pairs import PairsTable

DOCUMENTS = [[f"The first sentence of the story number {d} is as long as this.", f"Yes {d}."] for d in range(200)]
SHORT = [[f"A{d}.", f"B{d}.", f"C{d}.", f"D{d}."] for d in range(203)]


def surveyed(documents):
    return survey([(number, sentence) for number, sentences in enumerate(documents) for sentence in sentences])


def sentences(text):
    return [sentence.lower() for passage in text for sentence in passage.sentences]


@pytest.mark.parametrize("copies", [2, 11])
@pytest.mark.parametrize("documents", [DOCUMENTS + DOCUMENTS[:3], SHORT], ids=["long", "short"])
def test_no_copy_of_a_held_out_passage_is_trained_on_and_all_else_is(documents, copies):
    shouted = [[sentence.upper() for sentence in document] for document in documents]
    text = surveyed(shouted + documents * (copies - 1))
    trained, held = (set(sentences(part)) for part in text.split())
    assert not trained & held
    assert trained | held == set(sentences(text))
    assert 0 < len(held) < len(trained) / 7


def test_a_copy_is_found_wherever_its_passages_are_cut():
    book = [f"Line {n} of a book that stands twice in one document." for n in range(2500)]
    trained, held = (set(sentences(part)) for part in surveyed([book * 2]).split())
    assert held
    assert not trained & held


def test_a_stock_phrase_is_no_repeat():
    trained, held = surveyed([[*document, "Thank you."] for document in DOCUMENTS]).split()
    assert (sentences(trained).count("thank you."), sentences(held).count("thank you.")) == (190, 10)


def test_a_corpus_of_one_text_is_trained_on_with_a_warning(capsys):
    trained, held = surveyed(DOCUMENTS[:1] * 40).split()
    assert (len(list(trained)), len(list(held))) == (38, 2)
    assert "4 of the 4 validation sentences are also trained on" in capsys.readouterr().err


def test_any_validation_text_that_is_trained_on_is_counted(tmp_path, capsys):
    text = surveyed(DOCUMENTS[:100])
    text.warn_of_overlap(surveyed(DOCUMENTS[100:]), tmp_path)
    assert not capsys.readouterr().err
    text.warn_of_overlap(surveyed([*DOCUMENTS[100:], DOCUMENTS[7]]), tmp_path)
    err = capsys.readouterr().err
    assert "2 of the 202 validation sentences are also trained on" in err
    assert "document 101" in err
    assert "story number 7 " in err


def test_no_copy_of_a_held_out_pair_is_trained_on():
    pairs = [(f"Cat {n}.", f"猫{n}") for n in range(100)]
    corpus = survey_pairs(pairs + [(source.upper(), target) for source, target in pairs], 10, hold_out=True)
    assert len(corpus.sample) == 5
    assert {target for _, target in corpus} == {pair[1] for pair in pairs if pair not in corpus.sample}


def test_any_validation_pair_that_is_trained_on_is_counted(tmp_path, capsys):
    corpus = survey_pairs([(f"Cat {n}.", f"猫{n}") for n in range(100)], 10)
    (tmp_path / "valid.tsv").write_text("".join(f"cat {n}.\t猫\n" for n in range(120, 98, -1)), encoding="utf-8")
    warn_of_overlap(corpus, survey_pairs([("Dog.", "狗")], 10), tmp_path)
    assert not capsys.readouterr().err
    warn_of_overlap(corpus, survey_pairs(PairsTable(tmp_path / "valid.tsv"), 5), tmp_path)
    err = capsys.readouterr().err
    assert "1 of the 22 validation pairs" in err
    assert "valid.tsv, line 22: 'cat 99.'" in err


def test_training_warns_of_such_pairs(tmp_path, capsys):
    pairs = toy_pairs(100)
    job_for("translate", tmp_path, pairs=pairs, valid_pairs=pairs[:3], steps=1, **QUICK)
    assert "3 of the 3 validation pairs have a source that is also trained on" in capsys.readouterr().err
