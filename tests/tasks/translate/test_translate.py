import json
import math

import jax
import numpy as np
import pandas as pd
import pytest
import sacrebleu

import tfm
from tests import published
from tests.toy import QUICK, WORDS, assert_same, job_for, records, toy_pairs
from tfm.data.tokenizers.kinds import ForTranslators
from tfm.metrics.texts import score

UNSEEN = sorted(set(toy_pairs(100, seed=1)) - set(toy_pairs(1500)))


def test_it_learns_to_translate_unseen_sentences(translator):
    scores = translator.evaluate(pairs=UNSEEN)
    assert scores["bleu"] > 90
    assert scores["examples"] == len(UNSEEN)
    assert "tok:zh" in scores["bleu_signature"]


def test_scores_are_sacrebleus_and_cased():
    hypotheses, references = ["the cat sat on the mat.", "A dog runs."], ["The cat sat on the mat.", "A dog ran."]
    scores = score(hypotheses, references)
    assert scores["bleu"] == sacrebleu.corpus_bleu(hypotheses, [references]).score
    assert scores["chrf"] == sacrebleu.corpus_chrf(hypotheses, [references]).score


def test_blank_lines_stay_blank(translator):
    assert translator.translate(["", "red cat.", " ", "big dog.", ""]) == ["", "红猫。", "", "大狗。", ""]
    assert translator.translate([]) == []


@pytest.mark.parametrize("beam", [1, 4])
def test_a_line_gives_the_same_alone_and_beside_a_long_one(translator, beam):
    alone = translator.search(["1."], beam=beam)[0][0]
    beside = translator.search(["red cat " * 7, "1.", *["big dog sees one fish."] * 5], beam=beam)[1][0]
    assert beside.tokens == alone.tokens
    assert beside.score == pytest.approx(alone.score, abs=1e-4)


def test_a_line_longer_than_the_model_takes_is_split_and_joined_with_a_warning(translator, capsys):
    sources, _ = zip(*toy_pairs(20), strict=True)
    assert translator.translate([" ".join(sources)]) == ["".join(translator.translate(sources))]
    assert capsys.readouterr().err == ""
    ((found,),) = translator.search([" ".join(sources).replace(".", ",")])
    assert found.tokens.count("</s>") > 1
    assert "line 1 passes the 32 tokens" in capsys.readouterr().err


def test_confidence_is_the_models_own_probability(translator):
    found = translator.search(["red cat sees fish."], n_best=3)[0]
    assert [t.score for t in found] == sorted({t.score for t in found}, reverse=True)
    assert len(found) == 3
    tokenizer = translator.tokenizer
    ids = [tokenizer.pieces(range(len(tokenizer))).index(token) for token in found[1].tokens]
    source = tfm.Tokens.pad([[*tokenizer.encode("red cat sees fish."), tokenizer.end_id]])
    logits = jax.jit(translator.module.apply)(
        translator.params, source, tfm.Tokens.pad([[tokenizer.start_id, *ids[:-1]]])
    )
    expected = np.asarray(jax.nn.softmax(logits[0]))[np.arange(len(ids)), ids]
    assert found[1].probabilities == pytest.approx(expected, rel=1e-3)
    assert found[1].confidence == pytest.approx(math.prod(expected) ** (1 / len(ids)), rel=1e-3)


@pytest.mark.slow
def test_two_hundred_lengths_take_few_compilations(translator):
    fresh = tfm.load(translator.folder)
    for length in range(1, 201):
        fresh.translate([("red cat " * 25)[:length]], beam=1)
    assert 1 <= fresh.network.searcher.compiled.compiled._cache_size() <= 4


def test_one_string_is_not_taken_for_its_characters(translator):
    with pytest.raises(tfm.UserError, match="list of lines"):
        translator.translate("red cat.")


@pytest.mark.parametrize("table", [{"en": ["red cat."]}, [{"en": "red cat."}], pd.DataFrame({"en": ["red cat."]})])
def test_a_table_is_not_taken_for_the_names_of_its_columns(translator, table):
    answered = translator.translate(table)
    assert type(answered) is type(table)
    (translation,) = translator.translate(["red cat."])
    assert pd.DataFrame(answered).to_dict("records") == [{"en": "red cat.", "translation": translation}]


@pytest.mark.parametrize("lines", [pd.Series(["red cat."]), {"red cat.": 3}, {"red cat.": np.ones(2)}])
def test_a_column_or_the_keys_of_a_dict_are_lines(translator, lines):
    assert translator.translate(lines) == ["红猫。"]


def test_a_prefix_that_is_longer_than_every_source_can_be_translated_with(tmp_path):
    options = QUICK | {"max_length": 128, "prefix": "red cat " * 15}
    job = job_for("translate", tmp_path, pairs=toy_pairs(100), **options)
    opening = job.task.segmenter.opening(None)
    assert len(opening) >= 30


def test_the_tokenizer_of_a_run_that_died_before_its_first_checkpoint_is_replaced(tmp_path):
    job_for("translate", tmp_path, pairs=toy_pairs(100), **QUICK).save_files(tmp_path)
    t5 = tfm.load(published.FOLDER / "t5")
    job_for("translate", tmp_path / "other", pairs=toy_pairs(100), init=t5).save_files(tmp_path)
    assert ForTranslators.load(tmp_path).digest == t5.tokenizer.digest


@pytest.mark.slow
def test_init_starts_from_the_trained_weights_and_vocabulary(translator, tmp_path):
    options = {name: QUICK[name] for name in ("batch_tokens", "optimizer", "dtype", "log_every")}
    tuned = tfm.train(
        pairs=toy_pairs(300, 2), init=translator.folder, out=tmp_path, steps=2, learning_rate=1e-5, **options
    )
    assert tuned.tokenizer.digest == translator.tokenizer.digest
    assert records(tmp_path)[0]["loss"] < 1.2 < math.log(len(WORDS))
    with pytest.raises(tfm.UserError, match="--init has --width 32, not 64"):
        tfm.train(pairs=toy_pairs(300), init=translator.folder, out=tmp_path / "wider", width=64)


@pytest.mark.slow
def test_a_run_with_its_own_parts_is_never_opened_with_the_stock_ones(tmp_path):
    calls = set()

    def sharper(q, k, v, mask, bias=None):
        calls.add("attend")
        return tfm.attend(2 * q, k, v, mask, bias)

    class Noted(tfm.Block):
        def __call__(self, *arguments):
            calls.add("block")
            return super().__call__(*arguments)

    options = QUICK | {"pairs": toy_pairs(300), "out": tmp_path}
    tfm.train(steps=1, attend=sharper, block=Noted, **options)
    assert calls == {"attend", "block"}
    assert tfm.load(tmp_path, attend=sharper, block=Noted).module.attend is sharper
    with pytest.raises(tfm.UserError, match="attend=sharper"):
        tfm.load(tmp_path)
    with pytest.raises(tfm.UserError, match="block=Noted"):
        tfm.train(steps=2, attend=sharper, **options)


def test_a_mistyped_option_is_refused(tmp_path):
    with pytest.raises(tfm.UserError, match="did you mean epochs"):
        tfm.train(pairs=toy_pairs(30), out=tmp_path, epoch=3)


def test_int8_gives_nearly_the_same_translations_and_odds(translator, command, monkeypatch):
    monkeypatch.setattr("tfm.kernels.int8.FEWEST_WEIGHTS", 1)
    lines = [source for source, _ in UNSEEN]
    _, out, _ = command("translate", translator.folder, "--quantize", "int8", "--json", stdin="\n".join(lines))
    rounded, exact = map(json.loads, out.splitlines()), translator.search(lines)
    gaps = [abs(a["score"] - b.score) for a, (b,) in zip(rounded, exact, strict=True) if a["text"] == b.text]
    assert len(gaps) > 0.9 * len(lines)
    assert 1e-4 < max(gaps) < 0.05


def test_word_dropout_hides_its_share_of_what_training_reads_and_none_of_the_labels(tmp_path, monkeypatch):
    job = job_for("translate", tmp_path, pairs=toy_pairs(400), **QUICK | {"word_dropout": 0.25})
    batch, seen = job.task.train.batch(np.arange(32), np.arange(32, dtype=np.uint32)), []
    monkeypatch.setattr(
        tfm.Seq2Seq, "loss", lambda _, source, target, labels, *rest: seen.append((source.ids, target.ids, labels))
    )
    for training in True, False:
        job.task.sums({}, batch, training)
    given = batch.source.ids, batch.target.ids, batch.labels
    assert_same(seen[1], given)
    assert [np.mean(ids != whole) for ids, whole in zip(seen[0], given, strict=True)] == pytest.approx(
        [0.25, 0.25, 0], abs=0.04
    )
    assert job.task.segmenter.tokenizer.pieces(np.unique(seen[0][0][seen[0][0] != given[0]])) == ["<unk>"]


@pytest.mark.parametrize(
    ("given", "rate"), [({}, 0.1), ({"dropout": 0}, 0), ({"dropout": 0, "word_dropout": 0.2}, 0.2)]
)
def test_no_dropout_means_no_word_dropout_either_unless_that_is_given(tmp_path, given, rate):
    assert (
        job_for("translate", tmp_path, pairs=toy_pairs(50), **QUICK | given, epochs=10).task.options.word_dropout
        == rate
    )
