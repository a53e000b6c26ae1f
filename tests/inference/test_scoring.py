"""`score` against a whole forward pass for each text, and minimal pairs."""

import json

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

import tfm
from tests.published import FOLDER
from tests.toy import TOPICS, random_encoder, random_params, toy_pairs
from tfm.data.readers.examples import Columns
from tfm.data.readers.minimal_pairs import read_minimal_pairs
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.inference.model import Provenance
from tfm.runs.spec import TextLimits
from tfm.tasks.masked_lm.programs import masked_log_probabilities

LINES = ["oak elm pine", "", "rain snow wind fog hail ant bee", "猫狗 Café", " ".join(TOPICS * 3)]
PAIRS = [
    ("The cats sleep.", "The cats sleeps."),
    ("Yes, he is.", "Yes, he are."),
    ("他来了。", "他了来。"),
]


@pytest.fixture(scope="module")
def encoder():
    return random_encoder("bert")


@pytest.fixture(scope="module")
def gpt():
    tokenizer = BytePairs.train(TOPICS, 300)
    sizes = {"vocab_size": len(tokenizer), "width": 16, "layers": 1, "heads": 2, "ffn_width": 24, "max_length": 32}
    module = tfm.Gpt(tfm.GptConfig(**sizes, positions="learned"))
    return tfm.Generator.assemble(tokenizer, module, random_params(module.init_body), TextLimits(32), Provenance("gpt"))


def expected(total, count):
    return {"log_probability": pytest.approx(total, abs=1e-3), "tokens": count}


def test_single_lines_of_any_short_length_share_one_program(encoder):
    encoder.score(["oak"])
    programs = masked_log_probabilities.compiled._cache_size()
    for words in 5, 9, 14:
        encoder.score([" ".join(["oak"] * words)])
    assert masked_log_probabilities.compiled._cache_size() == programs


def test_bert_masks_each_token_in_turn_in_a_window_around_it(encoder, capsys):
    tokenizer, module = encoder.tokenizer, encoder.module
    forward = jax.jit(lambda params, x: module.apply(params, module.apply(params, x), method="token_logits"))
    for line, found in zip(LINES, encoder.score(LINES), strict=True):
        ids, total = tokenizer.encode(line), 0.0
        for index, id in enumerate(ids):
            start = int(np.clip(index - 15, 0, max(0, len(ids) - 30)))
            window = [*ids[:index], tokenizer.mask_id, *ids[index + 1 :]][start : start + 30]
            logits = forward(encoder.params, tfm.Tokens.pad([[tokenizer.cls_id, *window, tokenizer.sep_id]], 32))
            total += log_softmax(np.float64(logits[0, 1 + index - start]))[id]
        assert found == expected(total, len(ids))
    assert "is longer than the 32 tokens" in capsys.readouterr().err


def test_gpt_scores_every_token_once_with_half_a_window_or_more_before_it(gpt):
    forward = jax.jit(gpt.module.apply)
    for line, found in zip(LINES, gpt.score(LINES), strict=True):
        ids, total = [gpt.tokenizer.end_id, *gpt.tokenizer.encode(line)], 0.0
        for index in range(1, len(ids)):
            start = max(0, index // 16 - 1) * 16
            logits = forward(gpt.params, tfm.Tokens.pad([ids[start:index]], 32))
            total += log_softmax(np.float64(logits[0, index - start - 1]))[ids[index]]
        assert found == expected(total, len(ids) - 1)


def test_the_name_of_a_special_token_is_only_text(encoder):
    assert encoder.score(["[MASK]"]) == encoder.score(["[ mask ]"])


def test_a_translator_gives_its_own_translation_the_searchs_probability(translator, command):
    sources = [source for source, _ in toy_pairs(7, seed=5)]
    found = [best for (best,) in translator.search(sources)]
    lines = [f"{source}\t{best.text}" for source, best in zip(sources, found, strict=True)]
    status, out, _ = command("score", translator.folder, stdin="\n".join([*lines, "", ""]))
    wanted = [expected(np.log(best.probabilities).sum(), len(best.tokens)) for best in found]
    assert (status, list(map(json.loads, out.splitlines()))) == (0, [*wanted, expected(0, 0)])
    right, wrong = translator.score([("red cat.", "红猫。"), ("red cat.", "蓝狗。")])
    assert right["log_probability"] > wrong["log_probability"] + 5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("red cat.", "line 2 is not a source and its target"),
        ("a\tb\tc", "line 2 is not a source and its target"),
        ("red\t" + "猫 " * 99, "the target in line 2 has"),
    ],
)
def test_a_translator_names_the_line_that_it_cannot_score(translator, line, message):
    with pytest.raises(tfm.UserError, match=message):
        translator.score(["red\t红", line])


def test_a_model_that_cannot_score_says_so(command, translator):
    status, _, error = command("score", FOLDER / "sentences")
    assert (status, "no masked-LM head" in error) == (1, True)
    status, _, error = command("evaluate", translator.folder, "--minimal-pairs", "pairs.tsv")
    assert (status, "--minimal-pairs does not apply" in error) == (1, True)


def test_accuracy_is_how_often_the_good_sentence_scores_higher(encoder, command, tmp_path):
    words = TOPICS[1].split()
    pairs = [(f"{a} {b}", f"{b} {a} {a}"[:-1]) for a in words for b in words[:2]] + [("Oak elm", "oak ELM")]
    rows = [{"sentence_bad": b, "UID": "ab"[n % 2], "sentence_good": a} for n, (a, b) in enumerate(pairs)]
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    encoder.save(tmp_path / "model")
    options = "--minimal-pairs", tmp_path / "pairs.jsonl", "--predictions", tmp_path / "each.jsonl"
    _, out, error = command("evaluate", tmp_path / "model", *options)

    right = [good["log_probability"] > bad["log_probability"] for good, bad in map(encoder.score, pairs)]
    assert 0 < sum(right) < len(right)
    scores = json.loads(out)
    assert scores["accuracy"] == pytest.approx(100 * np.mean(right))
    assert scores["classes"]["b"] == {"accuracy": pytest.approx(100 * np.mean(right[1::2])), "support": 5}
    assert "line 11, has sentences that this model cannot tell apart" in error
    assert [json.loads(line)["correct"] for line in (tmp_path / "each.jsonl").read_text().splitlines()] == right
    assert encoder.evaluate(minimal_pairs=pairs) == {"accuracy": scores["accuracy"], "examples": 11}


@pytest.mark.parametrize(
    ("name", "top", "row"),
    [
        ("plain.tsv", "", "{good}\t{bad}\n"),
        ("windows.csv", "\ufeffGood;Bad\r\n", "{good};{bad}\r\n\r\n"),
        ("titled.csv", "Agreement\nid,ungrammatical,grammatical\n", '{n},"{bad}","{good}"\n'),
        ("numbered.tsv", "", "{n}\t{good}\t{bad}\n"),
        ("named.tsv", "sentence1\tsentence2\n", "{good}\t{bad}\n"),
    ],
)
def test_pairs_are_read_as_users_save_them(tmp_path, name, top, row):
    text = top + "".join(row.format(n=n, good=good, bad=bad) for n, (good, bad) in enumerate(PAIRS))
    (tmp_path / name).write_bytes(text.encode())
    assert [example.texts for example in read_minimal_pairs(tmp_path / name, Columns())] == PAIRS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a b\tb a\nc d\t\ne f\tf e\n", "line 2, lacks one of its two sentences"),
        ("a b\tb a\torder\nc d\td c\torder\n", "give --text-columns"),
        ("a b\t1\nb a\t0\n", "give --text-columns"),
    ],
)
def test_an_unclear_file_of_pairs_is_refused(tmp_path, text, message):
    (tmp_path / "pairs.tsv").write_text(text)
    with pytest.raises(tfm.UserError, match=message):
        read_minimal_pairs(tmp_path / "pairs.tsv", Columns())
