"""Shares of a batch, and noisy pairs."""

import itertools
import json
from collections import Counter

import numpy as np
import pytest

import tfm
from tests.toy import QUICK, SMALL, SMALL_KINDS, TOPICS, assert_same, flags, job_for, records, toy_documents, toy_pairs
from tfm.catalogue import BACKBONES, imported
from tfm.data.datasets import noise
from tfm.data.datasets.batches import Mixture, training_batches
from tfm.data.datasets.bitext import survey_pairs
from tfm.data.readers.documents import Texts
from tfm.data.readers.pairs import SeveralCorpora
from tfm.data.readers.sources import PairSources
from tfm.runtime.paths import as_path


class Numbers:
    def __len__(self):
        return 60

    def batch(self, rows, seeds):
        return rows


@pytest.mark.slow
def test_each_batch_has_the_shares_and_each_corpus_has_its_own_epochs():
    def batches(**options):
        mixture = Mixture("abc", [0, 40, 45, 60], [1, 5, 2])
        return np.array(list(itertools.islice(training_batches(Numbers(), 16, 2, 7, mixture=mixture, **options), 20)))

    drawn = batches()
    for batch in drawn:
        assert np.histogram(batch, [0, 40, 45, 60])[0] == pytest.approx([2, 10, 4], abs=1)
    counts = np.bincount(drawn.ravel())
    assert [np.ptp(counts[part]) <= 1 for part in (np.s_[:40], np.s_[40:45], np.s_[45:])] == [True] * 3
    assert_same(batches(start=5)[:15], drawn[5:])
    assert_same(np.hstack([batches(process=n, processes=2) for n in (0, 1)]), drawn)


def first_batches(job):
    return itertools.islice(training_batches(job.task.train, 20, 1, 0, mixture=job.mixture), 5)


def test_a_small_corpus_of_pairs_gets_its_share(tmp_path):
    large, small = (
        [{"en": a.replace(".", end), "zh": b} for a, b in toy_pairs(n)] for n, end in ((900, "."), (90, "!"))
    )
    job = job_for("translate", tmp_path, pairs=[large, small], weights=[1, 3], **QUICK)
    for batch in first_batches(job):
        texts = [job.task.segmenter.tokenizer.decode(row) for row in batch.source.ids]
        assert Counter(("." in text, "!" in text) for text in texts) == {(True, False): 5, (False, True): 15}


@pytest.mark.parametrize("kind", ["bert", "gpt", "elmo", "word2vec"])
def test_a_small_corpus_of_text_gets_its_share(tmp_path, kind):
    documents = [" ".join(sentences) for sentences in toy_documents(800)]
    text = [Texts(documents[::4]), Texts(documents[1:200:4])]
    options = SMALL | {"nsp": False} if kind == "bert" else SMALL_KINDS[kind]
    job = job_for(BACKBONES[kind].task, tmp_path, text=text, weights=[1, 3], **options)
    job.save_files(as_path(tmp_path))
    tokenizer = imported(BACKBONES[kind].tokenizer).load(tmp_path)
    trees = [np.ravel(token)[0] for token in tokenizer.encode(" " + TOPICS[1])]
    ids = np.concatenate([getattr(batch, "tokens", batch).ids for batch in first_batches(job)])
    ids = ids[..., 0] if ids.ndim > 2 else ids
    assert np.mean(np.isin(ids, trees).mean(axis=1) > 0.3) == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize(
    ("kind", "weights", "message"),
    [("bert", [1, 2], "2 numbers for 1 corpus"), ("gpt", [0], "above 0"), ("glove", [1], "does not apply to glove")],
)
def test_weights_that_cannot_be_used_are_refused(kind, weights, message):
    with pytest.raises(tfm.UserError, match=message):
        tfm.pretrain(kind, texts=["One.", "Two."], weights=weights)


SOUND = [(f"Sentence number {n} is here.", f"第{n}句在这里。") for n in range(30)]
NOISY = [SOUND[3], ("Left as it is.", "left as  it is."), SOUND[3], ("", "空"), ("Yes.", "是的，" * 20), SOUND[29]]


@pytest.mark.parametrize("at_once", [4, 2**16])
def test_noise_is_counted_with_an_example_and_can_be_dropped(tmp_path, capsys, monkeypatch, at_once):
    monkeypatch.setattr(noise, "AT_ONCE", at_once)
    found = noise.Noise(survey_pairs(SeveralCorpora([SOUND[:20], [*SOUND[20:], *NOISY]]), 5), as_path(tmp_path))
    found.report(dropped=False)
    assert [line[:70] for line in capsys.readouterr().err.splitlines()] == [
        "found 3 duplicates, such as 'Sentence number 3 is here.' -> '第3句在这里。'",
        "found 1 untranslated copy, such as 'Left as it is.' -> 'left as  it is",
        f"found 1 pair of very unequal length, such as 'Yes.' -> '{'是的，' * 20}"[:70],
        "--clean drops these 5 pairs",
    ]
    assert [list(part) for part in found.cleaned().parts] == [SOUND[:20], [*SOUND[20:], ("", "空")]]


@pytest.mark.slow
@pytest.mark.slowest
def test_a_run_keeps_its_weights_and_its_cleaning_when_it_resumes(command, tmp_path):
    for name, seed in ("a.tsv", 0), ("b.tsv", 1):
        (tmp_path / name).write_text("".join(f"{a}\t{b}\n" for a, b in toy_pairs(200, seed)), encoding="gbk")
    data = ["train", "--pairs", tmp_path / "a.tsv", "--pairs", tmp_path / "b.tsv", "--encoding", "gbk"]
    first = [*data, *flags(QUICK), "--schedule", "inverse-sqrt", "--clean", "--weights", 1, 4]
    _, _, err = command(*first, "--steps", 4, "--out", tmp_path / "whole")
    assert ("dropped" in err, "80.0% from" in err) == (True, True)
    command(*first, "--steps", 2, "--out", tmp_path / "run")
    assert "--weights 1 4, not 1 2" in command(*data, "--weights", 1, 2, "--out", tmp_path / "run")[2]
    assert "resumed from step 2" in command(*data, "--steps", 4, "--out", tmp_path / "run")[2]
    whole, resumed = ([r["loss"] for r in records(tmp_path / name) if "loss" in r] for name in ("whole", "run"))
    assert resumed == whole
    assert json.loads((tmp_path / "run/config.json").read_text())["weights"] == [1, 4]


def test_tables_with_their_languages_in_opposite_orders_are_refused_unless_the_columns_are_named(tmp_path):
    one, other = tmp_path / "one.csv", tmp_path / "other.csv"
    one.write_text("en,de\nA dog.,Ein Hund.\n")
    other.write_text("DE,EN\nEine Katze.,A cat.\n")
    sources = PairSources(None, None, [one, other], None, None, None, None, None, None)
    with pytest.raises(tfm.UserError, match="from 'en' to 'de', and .*other.csv the other way"):
        sources.open()
    training, _ = sources._replace(columns=["en", "de"]).open()
    assert [source for source, _ in training] == ["A dog.", "A cat."]
    _, valid = sources._replace(pairs=one, valid_pairs=other).open()
    assert list(valid) == [("A cat.", "Eine Katze.")]


def test_one_table_is_one_corpus_whatever_its_header(tmp_path):
    pairs = [{"en": source, "zh": target} for source, target in toy_pairs(100)]
    with pytest.raises(tfm.UserError, match="2 numbers for 1 corpus"):
        tfm.train(pairs=pairs, weights=[1, 2], out=tmp_path, steps=1, **QUICK)
