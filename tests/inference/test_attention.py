from xml.etree import ElementTree

import numpy as np
import pytest

import tfm
from tests.toy import random_encoder, settings, toy_documents, write_documents, write_settings
from tfm.inference.attention import stack_attention
from tfm.viz.attention import require_showable


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return random_encoder(tmp_path_factory.mktemp("bert"))


def test_a_pair_gives_the_weights_of_the_formula(encoder):
    seen = encoder.attention("ant bee", "oak")
    assert seen.queries == seen.keys == {"encoder": ["[CLS]", "ant", "bee", "[SEP]", "oak", "[SEP]"]}
    assert seen.weights["encoder"].shape == (2, 2, 6, 6)

    params, ids = encoder.params["params"], encoder.tokenizer.encode("[CLS] ant bee [SEP] oak [SEP]")
    table, indices, types = map(np.float64, (*map(params["embedding"].get, ("table", "positions")), params["types"]))
    x, norm = table[ids] + indices[:6] + types[[0, 0, 0, 0, 1, 1]], params["embedding_norm"]
    x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * np.array(norm["scale"]) + np.array(norm["bias"])
    linears = map(params["encoder"]["layer_0"]["self_attention"].get, ("query", "key"))
    q, k = ((x @ np.array(linear["kernel"]) + np.array(linear["bias"])).reshape(6, 2, 8) for linear in linears)
    powers = np.exp(np.einsum("qhd,khd->hqk", q, k) / 8**0.5)
    np.testing.assert_allclose(seen.weights["encoder"][0], powers / powers.sum(-1, keepdims=True), atol=1e-4)


def test_a_translator_shows_its_own_translation_with_cross_queries_named_for_what_they_write(translator):
    seen, written = translator.attention("red cat."), translator.search(["red cat."])[0][0].tokens
    source = [*translator.tokenizer.pieces(translator.tokenizer.encode("red cat.")), "</s>"]
    assert seen.queries == {"encoder": source, "decoder": ["<s>", *written[:-1]], "cross": written}
    assert seen.keys == seen.queries | {"cross": source}
    for weights in seen.weights.values():
        np.testing.assert_allclose(weights.sum(axis=-1), 1, atol=1e-5)
    assert not np.triu(seen.weights["decoder"], 1).any()


def test_a_given_target_takes_the_place_of_the_translation(translator):
    assert "".join(translator.attention("red cat.", "蓝狗").queries["cross"]) == "▁蓝狗</s>"


def test_a_block_that_skips_attention_is_refused(encoder):
    class Idle(tfm.Block):
        def __call__(self, x, *_):
            return x, None

    with pytest.raises(tfm.UserError, match="does not call its self_attention exactly once"):
        stack_attention(encoder.module.clone(block=Idle), encoder.params, encoder.tokenizer, 32, "ant")


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([" "], "the text is empty"),
        (["ant", ""], "the second text is empty"),
        ([["ant"]], "must be one string, not a list"),
        (["ant \udcff"], "not valid Unicode"),
        (["ant " * 15, "bee " * 15], "has 33 tokens, and this model takes 32"),
        (["ant " * 255], "has 257 tokens, and attention is shown for 256 at most"),
    ],
)
def test_a_text_that_cannot_be_shown_is_refused_before_the_model_runs(encoder, texts, message):
    with pytest.raises(tfm.UserError, match=message):
        stack_attention(encoder.module, None, encoder.tokenizer, 32, *texts)


def test_a_translator_cuts_neither_text_nor_target(translator):
    with pytest.raises(tfm.UserError, match=r"the text has \d+ tokens, and this model takes 32"):
        translator.attention("red " * 40)
    with pytest.raises(tfm.UserError, match=r"the target has \d+ tokens, and this model takes 32"):
        translator.attention("red", "猫 " * 40)


def test_a_large_model_is_told_the_length_that_fits():
    with pytest.raises(tfm.UserError, match="shorten the text to 161 tokens"):
        require_showable([(24, 16, 162, 162)])
    require_showable([(24, 16, 161, 161)])
    require_showable([(12, 12, 256, 256)])


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.ones((1, 1, 2, 3)), "do not fit 2 queries and 2 keys"), (np.full((1, 1, 2, 2), np.nan), "not finite")],
)
def test_weights_that_would_mislead_are_refused(weights, message):
    with pytest.raises(tfm.UserError, match=message):
        tfm.Attention({"mine": weights}, {"mine": ["a", "b"]}, {"mine": ["a", "b"]})


@pytest.mark.slow
def test_the_command_writes_each_format(translator, command, tmp_path):
    for name in ("a.html", "a.png", "a.svg"):
        status, out, _ = command("attention", translator.folder, "red cat.", "--second", "猫", "--out", tmp_path / name)
        assert (status, out) == (0, "")
    assert translator.attention("red cat.", "猫")._repr_html_() in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("out", ["a.pdf", "missing/a.html"])
def test_the_command_checks_its_file_before_it_loads_a_model(command, tmp_path, out):
    status, _, err = command("attention", tmp_path / "no model", "text", "--out", tmp_path / out)
    assert (status, len(err.splitlines())) == (1, 1)
    assert "must be a .html, .png or .svg file in a folder that exists" in err


def test_pretraining_examples_give_back_the_text_and_say_truly_whether_b_follows(encoder, tmp_path):
    documents = toy_documents(60)
    file = write_documents(tmp_path / "text", documents)
    texts = [" ".join(sentences).replace(".", " .") for sentences in documents]
    examples = encoder.pretraining_examples(file, count=50)
    assert len(examples) == 50
    assert (
        examples == encoder.pretraining_examples(file, count=50) != encoder.pretraining_examples(file, count=50, seed=1)
    )
    follows = {True: [], False: [], None: []}
    for example in examples:
        tokens = [example["answers"].get(n, token) for n, token in enumerate(example["tokens"])]
        assert example["type_ids"] == [int(n > tokens.index("[SEP]")) for n in range(len(tokens))]
        parts = [part.strip() for part in " ".join(tokens[1:-1]).split("[SEP]")]
        assert all(any(part in text for text in texts) for part in parts)
        follows[example["is_next"]].append(any(" ".join(parts) in text for text in texts))
    assert set(follows[True]) == {True}
    assert np.mean(follows[False]) < 0.3
    assert any("[MASK]" in example["tokens"] for example in examples)
    with pytest.raises(tfm.UserError, match="makes only"):
        encoder.pretraining_examples(file, count=10_000)


def test_pretraining_examples_follow_the_options_of_the_run(tmp_path):
    file = write_documents(tmp_path / "text", toy_documents(60))
    random_encoder(tmp_path).save(tmp_path / "run")
    write_settings(tmp_path / "run", settings(tmp_path / "run") | {"options": {"nsp": False, "mask_rate": 0.5}})
    examples = tfm.load(tmp_path / "run").pretraining_examples(file, count=40)
    assert {example["is_next"] for example in examples} == {None}
    chosen, ordinary = (sum(len(example[name]) for example in examples) for name in ("answers", "tokens"))
    assert chosen / (ordinary - 2 * 40) == pytest.approx(0.5, abs=0.03)
