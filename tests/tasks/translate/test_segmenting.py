import json
import shutil
from dataclasses import replace

import pytest

import tfm
from tests import published
from tests.toy import QUICK, job_for, settings, toy_pairs, write_settings
from tfm.tasks.translate.limits import Limits
from tfm.tasks.translate.segmenting import Segmenter

LINE, SENTENCES = "the oak. the elm.", ["the oak.", "the elm."]
TRANSLATE = "translate the oak to red:"


@pytest.fixture(scope="module")
def t5():
    return tfm.load(published.FOLDER / "t5")


def sources(model, opening, texts):
    tokenizer = model.tokenizer
    return [[*tokenizer.encode(opening or ""), *tokenizer.encode(text), tokenizer.end_id] for text in texts]


def test_no_sentence_of_a_line_is_dropped(translator, command):
    line = "red cat. big dog. one fish.\n"
    assert command("translate", translator.folder, stdin=line) == (0, "红猫。大狗。一鱼。\n", "")
    _, whole, _ = command("translate", translator.folder, "--segment", "none", "--json", stdin=line)
    assert json.loads(whole)["tokens"].count("</s>") == 1
    assert translator.evaluate(pairs=[(line, "红猫。大狗。一鱼。")])["chrf"] == 100
    with pytest.raises(tfm.UserError, match="--segment must be one of auto, sentences, none"):
        translator.translate([line], segment="words")


@pytest.mark.parametrize(
    ("limits", "prefix", "segment", "expected"),
    [
        ({"prefix": None}, TRANSLATE, "auto", SENTENCES),
        ({"prefix": None}, TRANSLATE, "none", [LINE]),
        ({"prefix": None}, "summarize:", "auto", [LINE]),
        ({"prefix": None}, "summarize:", "sentences", SENTENCES),
        ({"prefix": None}, None, "auto", [LINE]),
        ({"prefix": "en2de:", "sentences": True}, "en2de:", "auto", SENTENCES),
        ({"prefix": TRANSLATE, "sentences": True}, "summarize:", "auto", [LINE]),
        ({"prefix": TRANSLATE, "sentences": False}, TRANSLATE, "auto", [LINE]),
    ],
)
def test_a_t5_gets_sentences_only_when_it_translates_them(t5, limits, prefix, segment, expected):
    segmenter = Segmenter(t5.tokenizer, Limits(128, 1.0, **limits))
    assert segmenter([LINE], segment, prefix)[0][:2] == (sources(t5, prefix, expected), False)


@pytest.mark.parametrize(("name", "opening"), [("t5", TRANSLATE), ("marian", ">>fra<<")])
def test_what_opens_a_line_and_says_what_to_do_opens_each_sentence(name, opening):
    model = tfm.load(published.FOLDER / name)
    ((found, *_),) = Segmenter(model.tokenizer, Limits(64, 1.0))([f"{opening} {LINE}"])
    assert found == sources(model, opening, SENTENCES)


def test_a_paragraph_that_is_too_long_goes_in_as_few_parts_as_fit(t5):
    (two,) = sources(t5, None, [LINE])
    assert Segmenter(t5.tokenizer, Limits(len(two), 1.0))([f"{LINE} {LINE}"], "none") == [([two, two], True, 0)]


def test_a_run_stores_whether_its_sources_were_sentences(tmp_path):
    pairs = toy_pairs(100)
    paragraphs = [(f"{a} {c}", b + d) for (a, b), (c, d) in zip(pairs, pairs[1:], strict=False)]
    found = [job_for("translate", tmp_path, pairs=data, **QUICK).spec for data in (pairs, paragraphs)]
    assert [spec.limits.sentences for spec in found] == [True, False]


def test_an_older_run_is_judged_by_the_pairs_that_it_validated_on(translator, tmp_path):
    run = shutil.copytree(translator.folder, tmp_path / "run")
    write_settings(run, settings(run) | {"format_version": 2, "limits": {"longest_source": 32, "length_ratio": 1.0}})
    assert tfm.load(run).limits.sentences is True
    (run / "valid.source").write_text("red cat. big dog.\n" * 20)
    assert tfm.load(run).limits.sentences is False


def test_what_a_model_cannot_write_is_marked_and_named_by_its_line(t5, capsys):
    params = t5.params["params"]
    bias = 1e3 * (tfm.Tokens.pad([range(t5.module.config.vocab_size)]).ids[0] == t5.tokenizer.unknown_id)
    module = t5.module.clone(config=t5.module.config.updated({"output_bias": True}))
    only_unknown = t5.with_network(
        replace(t5.network, module=module, params={"params": params | {"bias": bias.astype("float32")}})
    )
    assert set(only_unknown.translate(["", "the oak"], beam=1, prefix="")[1]) == {"⁇"}
    assert "line 2 has ⁇ in its translation" in capsys.readouterr().err


def test_a_line_that_is_no_text_is_refused_by_its_number(translator):
    with pytest.raises(tfm.UserError, match="line 2 is not text: nan"):
        translator.translate(["red cat.", float("nan")])


def test_training_names_the_characters_that_its_targets_cannot_have(t5, tmp_path, capsys):
    pairs = [(f"the oak {'red ' * n}", "the elm") for n in range(4)] + [
        ("Ж", "the ash"),
        ("one", "Þe ǿak"),
        ("two", "Þe"),
    ]
    job_for("translate", tmp_path, pairs=pairs, init=t5)
    err = capsys.readouterr().err
    assert "cannot write Þ, ǿ, so" in err
    assert "(2 targets in all); the first is of the given pairs, line 6, 'Þe ǿak'" in err
