"""`--config` and `tfm compare`."""

import json
import re

import pytest

import tfm
from tests.toy import (
    QUICK,
    SMALL,
    assert_same,
    flags,
    random_encoder,
    records,
    toy_documents,
    toy_pairs,
    write_documents,
)
from tfm.catalogue import schema_of
from tfm.runs.config_file import with_config

OPTIONS = {"steps": 3, "seed": 5, "dropout": 0.2, "log_every": 1, "schedule": "cosine"}


def first_command(kind, folder):
    """It names its files by relative paths, and reads them with flags."""
    if kind == "train":
        (folder / "data").write_text("".join(f"{b};{a}\n" for a, b in toy_pairs(200)), encoding="gbk")
        return ["train"], ["--pairs", "data", "--columns", 1, 0, "--encoding", "gbk", "--separator", ";", *flags(QUICK)]
    if kind == "pretrain":
        write_documents(folder / "data", toy_documents(100))
        layers = ["--activation", "swiglu", "--norm-kind", "rms", "--no-biases"]
        return ["pretrain", "bert"], ["--text", "data", "--no-nsp", "--batch-tokens", 256, *flags(SMALL), *layers]
    random_encoder(folder, layers=1).save(folder / "start")
    (folder / "data").write_text("".join(f"{n % 4}\t{texts[0]}\n" for n, texts in enumerate(toy_documents(90))))
    return ["finetune", "classify"], ["--model", "start", "--train", "data", "--text-columns", 1, "--label-column", 0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["train", "pretrain", "finetune"])
def test_a_runs_config_repeats_it_bit_for_bit_until_something_changes(command, tmp_path, monkeypatch, kind):
    name, arguments = first_command(kind, tmp_path)
    monkeypatch.chdir(tmp_path)
    assert command(*name, *arguments, *flags(OPTIONS), "--out", "a")[0] == 0
    monkeypatch.chdir(tmp_path.parent)
    config = tmp_path / "a/config.json"
    assert command(*name, "--config", config, "--out", tmp_path / "b")[0] == 0
    assert_same(tfm.load(tmp_path / "b").params, tfm.load(tmp_path / "a").params)
    assert config.read_text() == (tmp_path / "b/config.json").read_text()

    assert command(*name, "--config", config, "--seed", 6, "--steps", 1, "--out", tmp_path / "seed")[0] == 0
    status, _, said = command(*name, "--config", config, "--out", tmp_path / "seed")
    assert (status, "was trained with --seed 6, not 5" in said) == (1, True)

    settings = json.loads(config.read_text())
    del settings["checksum"]
    settings["training"]["lerning_rate"] = 1
    (tmp_path / "edited.json").write_text(json.dumps(settings))
    status, _, said = command(*name, "--config", tmp_path / "edited.json", "--out", tmp_path / "c")
    assert (status, "lerning" in said) == (1, True)

    (tmp_path / "data").write_bytes((tmp_path / "data").read_bytes() * 2)
    status, _, said = command(*name, "--config", config, "--out", tmp_path / "c")
    assert (status, f"{tmp_path / 'data'} has changed" in said) == (1, True)


def test_a_run_on_data_in_memory_asks_for_it_again(translator):
    with pytest.raises(tfm.UserError, match="has no path for its pairs"):
        tfm.train(config=translator.folder / "config.json")


def test_flags_win_over_a_toml_file(tmp_path):
    text = 'Batch-Tokens = 64\r\nno_biases = true\r\nepochs = 3\r\nsource = "a"\r\ntarget = "b"\r\nseed = 1\r\n'
    (tmp_path / "flags.toml").write_text(text, encoding="utf-8-sig")
    known = ["batch_tokens", "biases", "epochs", "steps", "source", "target", "pairs", "seed"]
    found, _ = with_config(
        tmp_path / "flags.toml", "translate", {"steps": 9, "pairs": "c", "seed": 0}, known, schema_of
    )
    assert found == {"batch_tokens": 64, "biases": False, "steps": 9, "pairs": "c", "seed": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lerning_rate = 1", "lerning.rate.*learning.rate"),
        ("[model]\nwidth = 8", r"the table \[model\]"),
        ("width: 8", "not valid TOML.*line 1"),
        ("batch-tokens = 8\nbatch_tokens = 9", "--batch-tokens twice"),
        ('dry-run = "false"', "--dry-run must be True or False"),
        ("out = 3", "write it as a string"),
        ('width = "wide"\npairs = "pairs.tsv"', "--width"),
    ],
)
def test_a_mistake_in_a_toml_file_is_refused_by_name(command, tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in toy_pairs(50)), encoding="utf-8")
    (tmp_path / "flags.toml").write_text(text)
    status, _, said = command("train", "--config", "flags.toml")
    assert status == 1
    assert re.search(message, said)


def test_compare_shows_what_differs_with_each_best_score_and_draws_both(command, tmp_path):
    def loss(params, batch, seeds):
        return {"loss": ((params["x"] - batch) ** 2, batch > 0)}

    runs = [tmp_path / "慢", tmp_path / "fast"]
    for run, rate in zip(runs, (0.01, 0.5), strict=True):
        tfm.fit(loss, {"x": 0.0}, [1.0, 1.0], [1.0], out=run, steps=8, eval_every=2, log_every=2, learning_rate=rate)
    status, out, _ = command("compare", *runs, "--out", tmp_path / "curves.png")
    header, rates, steps, best_steps, scores = (re.split(r"  +", line) for line in out.splitlines())
    best = [min((line["valid_loss"], line["step"]) for line in records(run) if "valid_loss" in line) for run in runs]
    assert (status, header, rates) == (0, ["", "慢", "fast"], ["learning_rate", "0.01", "0.5"])
    assert (steps[1:], best_steps[1:]) == (["8", "8"], [str(step) for _, step in best])
    assert list(map(float, scores[1:])) == pytest.approx([value for value, _ in best], abs=1e-3)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    ends = {line.get_ydata()[-1] for axes in tfm.plots.curves(*runs).axes for line in axes.lines}
    assert {records(run)[-1]["valid_loss"] for run in runs} <= ends
