import json
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

import tfm
from tests.toy import assert_close, assert_same, flags, random_encoder, records, toy_documents, write_documents

OPTIONS = {"width": 32, "layers": 2, "heads": 2, "ffn_width": 64, "max_length": 32, "batch_tokens": 512}
OPTIONS |= {"optimizer": "adamw", "dtype": "float32", "learning_rate": 5e-3, "init_deviation": 0.15}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_documents(tmp_path_factory.mktemp("text") / "text.txt", toy_documents(1200))


@pytest.fixture(scope="module")
def encoder(text, tmp_path_factory):
    return tfm.pretrain("bert", text, out=tmp_path_factory.mktemp("bert"), steps=600, **OPTIONS)


def test_it_learns_both_objectives_and_scores_with_fixed_masks(encoder, tmp_path, command):
    unseen = write_documents(tmp_path / "unseen.txt", toy_documents(200, seed=1))
    scores = encoder.evaluate(unseen)
    assert scores["mlm_accuracy"] > 70
    assert scores["nsp_accuracy"] > 70
    assert json.loads(command("evaluate", encoder.folder, "--data", unseen)[1]) == scores


def test_fill_mask_gives_a_line_for_each_line(encoder, command):
    lines = "oak elm [MASK] birch ash.\n\nred [MASK] green pink [MASK] red.\n"
    assert (
        command("fill-mask", encoder.folder, stdin=lines)[1]
        == "oak elm pine birch ash.\n\nred blue green pink grey red.\n"
    )
    first, blank, last = map(json.loads, command("fill-mask", encoder.folder, "--json", stdin=lines)[1].splitlines())
    assert (len(first), blank, len(last), first[0][0]["token"]) == (1, [], 2, "pine")
    assert 1 > first[0][0]["score"] > first[0][4]["score"] > 0
    assert "no [MASK]" in command("fill-mask", encoder.folder, stdin="oak [mask]\n")[2]


def test_text_past_the_models_length_is_used_with_a_warning(encoder, capsys):
    long = "oak elm pine birch ash. " * 20
    assert encoder.fill_mask([long + "oak elm [MASK] birch ash."])[0][0][0]["token"] == "pine"
    one, other, half = encoder.embed([long + "red blue", long + "ant bee", long[:120]])
    assert np.abs(one - other).max() > 1e-3
    assert_close(encoder.embed([long[:240]])[0], half)
    assert capsys.readouterr().err.count("longer than the 32 tokens") == 3


@pytest.mark.slow
def test_embeddings_are_the_same_in_another_process_at_another_batch_size(encoder, tmp_path):
    lines = ["oak elm.", "", "red blue green pink grey red blue green pink grey. " * 2, "ant", "bee", "fly", "fog"]
    arguments = ["embed", encoder.folder, "--out", tmp_path / "f.npy", "--layers", "-1", "-2", "--batch-size", "2"]
    subprocess.run([sys.executable, "-m", "tfm", *arguments], input="\n".join(lines), text=True, check=True)
    vectors = np.load(tmp_path / "f.npy")
    assert vectors.shape == (7, 64)
    assert_close(vectors, encoder.embed(lines, layers=(-1, -2)))


def test_pooling_takes_cls_or_the_mean_with_cls_and_sep(encoder):
    tokenizer = encoder.tokenizer
    tokens = tfm.Tokens.pad([[tokenizer.cls_id, *tokenizer.encode("oak elm."), tokenizer.sep_id]])
    states = np.asarray(jax.jit(encoder.module.apply)(encoder.params, tokens))
    assert_close(encoder.embed(["oak elm."], pooling="cls"), states[:, 0])
    assert_close(encoder.embed(["oak elm."]), states.mean(axis=1))
    with pytest.raises(tfm.UserError, match="--layers must be from -3 to 2"):
        encoder.embed(["oak"], layers=[3])


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(text, tmp_path):
    options = OPTIONS | {"schedule": "inverse-sqrt", "checkpoint_every": 100}
    tfm.pretrain("bert", text, out=tmp_path / "broken", steps=3, **options)
    for name in ("broken", "whole"):
        tfm.pretrain("bert", text, out=tmp_path / name, steps=6, **options)
    assert_same(*(tfm.load(tmp_path / name, checkpoint="latest").params for name in ("broken", "whole")))


@pytest.mark.slow
def test_init_goes_on_from_an_export_and_adds_the_heads_that_it_lacks(encoder, text, tmp_path, command):
    assert command("export", encoder.folder, "--format", "huggingface", "--out", tmp_path / "exported")[0] == 0
    arguments = ["--init", tmp_path / "exported", "--text", text, "--out", tmp_path / "run", "--steps", 1]
    status, _, err = command("pretrain", "bert", *arguments, "--dtype", "float32")
    assert status == 0
    assert re.search("has no next_sentence/bias, .*pooler/kernel, so they start fresh", err)
    assert records(tmp_path / "run")[-1]["valid_mlm_accuracy"] > 60


@pytest.mark.slow
def test_one_document_trains_without_nsp_and_keeps_no_untrained_head(tmp_path, capsys):
    text = write_documents(tmp_path / "book.txt", [sum(toy_documents(100), [])])
    trained = tfm.pretrain("bert", text, nsp=False, classic=True, norm="pre", steps=1, out=tmp_path / "run", **OPTIONS)
    err = capsys.readouterr().err
    assert err.index("--norm pre cannot be exported") < err.index("step 1")
    assert trained.module.config.positions == "learned"
    assert not {"pooler", "next_sentence"} & set(trained.params["params"])
    assert "nsp_accuracy" not in trained.evaluate(text)
    with pytest.raises(tfm.UserError, match="--norm pre"):
        trained.export(tmp_path / "exported")


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("oak elm. pine ash.\n" * 500, "", "one document.*--documents.*--no-nsp"),
        ("oak elm.\n" * 500, "--documents line", "too few pairs.*--documents.*--no-nsp"),
        ("猫看见大狗。大狗看见鱼。\n\n" * 100, "--whole-word", "segmenter"),
        ("\n \n", "", "the data is empty"),
        ("oak elm.", "--no-nsp", "too little text.*--valid-text"),
        ("oak. elm.\n\n" * 100, "--length 64", "--length must be from 8 to --max-length 32"),
        ("oak. elm.\n\n" * 100, "--mask-rate 15", "--mask-rate must be below 1"),
    ],
    ids=range(7),
)
def test_text_that_cannot_support_the_objective_is_refused_with_the_remedy(
    tmp_path, command, content, arguments, message
):
    (tmp_path / "text").write_text(content, encoding="utf-8")
    arguments = ["--text", tmp_path / "text", "--out", tmp_path / "run", *flags(OPTIONS), *arguments.split()]
    status, _, err = command("pretrain", "bert", *arguments)
    assert status == 1
    assert re.search(message, err.splitlines()[-1])
    assert not (tmp_path / "run/config.json").exists()


def test_a_command_for_another_kind_of_model_says_so(encoder, translator, text, command):
    assert "which holds a BERT" in command("translate", encoder.folder)[2]
    assert "which holds a translator" in command("fill-mask", translator.folder)[2]
    assert "holds a translate run" in command("pretrain", "bert", "--text", text, "--out", translator.folder)[2]


def test_an_encoder_without_its_head_cannot_fill_masks(tmp_path):
    with pytest.raises(tfm.UserError, match="no masked-LM head"):
        random_encoder(tmp_path, heads=()).fill_mask(["[MASK]"])


def test_classic_and_modern_do_not_go_together(tmp_path):
    with pytest.raises(tfm.UserError, match="two architectures"):
        tfm.pretrain("bert", texts=["A text."], preset="modern", classic=True, out=tmp_path)
