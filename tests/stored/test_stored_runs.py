"""Run folders as earlier releases wrote them. An archive is never made again: a new format gets a new one."""

import dataclasses
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import tfm
from tests.toy import (
    assert_close,
    assert_same,
    records,
    settings,
    toy_documents,
    toy_pairs,
    write_documents,
    write_settings,
)
from tfm.data.readers.examples import Columns
from tfm.data.readers.sources import PairSources, TextSources
from tfm.runs.origin import DATA_FLAGS

OPTIONS = {"width": 8, "layers": 1, "heads": 2, "ffn_width": 8, "vocab_size": 310, "max_length": 32}
OPTIONS |= {"batch_tokens": 384, "dtype": "float32", "valid_size": 20}
FORERUNNERS = ["gpt", "elmo", "word2vec", "glove"]
KINDS = ["translator", "bert", *FORERUNNERS, "classify", "tag"]
RELEASED = [*((release, kind) for release in ("86d2d36", "8c0901f") for kind in KINDS), ("8c0901f", "embed")]
IN_CI = ("classify", "glove")  # `test_stored_runs_resume` has a translator and a BERT of each format


def unpacked(name, folder):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(params=["format-1", "format-2", "format-3"])
def stored(tmp_path, request):
    """The BERTs of formats 2 and 3 were saved by two processes, under --fsdp."""
    return unpacked(request.param, tmp_path)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Enters a release's runs of two steps, and gives a run's command. Their text is wrapped, and has repeats."""

    def enter(release, kind):
        monkeypatch.chdir(unpacked(f"made-by-{release}", tmp_path))
        return [*json.loads(Path("commands.json").read_text())[kind].split(), "--out", kind]

    return enter


def test_stored_runs_give_the_outputs_that_they_gave(stored):
    outputs = json.loads((stored / "outputs.json").read_text(encoding="utf-8"))
    ((found,),) = tfm.load(stored / "translator").search(["red cat."], beam=1)
    assert found.tokens == outputs["translator"]["tokens"]
    assert found.score == pytest.approx(outputs["translator"]["score"], abs=1e-4)
    assert_close(tfm.load(stored / "bert").embed(["oak elm."])[0].tolist(), outputs["bert"], 1e-4)


@pytest.mark.slow
def test_stored_runs_resume(stored, capsys):
    tfm.train(pairs=toy_pairs(200), out=stored / "translator", steps=6, **OPTIONS)
    tfm.pretrain("bert", write_documents(stored / "t.txt", toy_documents(60)), out=stored / "bert", steps=6, **OPTIONS)
    assert capsys.readouterr().err.count("resumed from step 4") == 2
    assert [records(stored / run)[-1]["step"] for run in ("translator", "bert")] == [6, 6]


@pytest.mark.parametrize(("release", "kind"), RELEASED)
def test_a_releases_run_opens_and_its_command_finds_the_same_data_and_settings(command, released, release, kind):
    status, _, said = command(*released(release, kind))
    assert (status, said.splitlines()[-1]) == (0, f"{kind} is already finished, at step 2; a larger budget extends it")
    assert tfm.load(kind).folder.name == kind


def test_a_run_that_took_the_hopper_kernel_opens_and_goes_on_with_auto(command, released):
    arguments = released("8c0901f", "bert")
    written = settings("bert")
    written["training"]["attention"] = "hopper"
    write_settings("bert", written)
    assert tfm.load("bert").embed(["oak"]).shape == (1, 8)
    status, _, said = command(*arguments)
    assert (status, "is already finished" in said) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "kind"), [run if run[1] in IN_CI else pytest.param(*run, marks=pytest.mark.slowest) for run in RELEASED]
)
def test_a_releases_run_resumes_to_the_losses_that_8c0901f_gives(command, released, release, kind):
    status, _, said = command(*released(release, kind), "--steps", 4)
    assert (status, "resumed from step 2" in said, "finished at step 4" in said) == (0, True, True), said
    assert tfm.load(kind, checkpoint=4).folder.name == kind
    expected = json.loads(Path(__file__).with_name("resumed-losses.json").read_text())[release][kind]
    assert [line["loss"] for line in records(Path(kind)) if "loss" in line][-1] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "section"),
    [
        *(("translator", name) for name in ("", "model", "options", "training", "parts", "hooks", "digests")),
        *(("translator", name) for name in ("inputs", "limits", "origin", "origin.data", "origin.start")),
        *(("tag", name) for name in ("model", "options", "limits", "facts", "facts.splitting")),
        ("word2vec", "training"),
    ],
)
def test_a_field_of_a_later_release_is_refused_by_name(command, released, kind, section):
    arguments = released("8c0901f", kind)
    inner = written = settings(kind)
    for name in filter(None, section.split(".")):
        inner[name] = inner = inner.get(name) or {}
    inner["novelty"] = 1
    write_settings(kind, written)
    message = f"{kind}/config.json has {section}{'.' * bool(section)}novelty, which this tfm does not know; upgrade"
    with pytest.raises(tfm.UserError, match=message):
        tfm.load(kind)
    status, _, said = command(*arguments, "--steps", 4)
    assert (status, message in said) == (1, True)


def test_stored_exports_give_the_outputs_that_they_gave(tmp_path):
    outputs = json.loads((unpacked("exports-1", tmp_path) / "outputs.json").read_text(encoding="utf-8"))
    assert tfm.load(tmp_path / "translator").translate(["red cat."], beam=1) == outputs["translator"]
    assert tfm.load(tmp_path / "classifier").predict(["oak elm"])[0]["scores"] == pytest.approx(
        outputs["classifier"], abs=1e-4
    )
    assert_close(tfm.load(tmp_path / "embedder").embed(["oak elm"]), np.array(outputs["embedder"]), 1e-4)


def test_loading_knows_the_fields_that_training_stores():
    sources = PairSources(*[None] * 9), TextSources(*[None] * 4), Columns()
    others = {"train", "beir", "valid", "tokenizer", "add_tokens", "teacher"}
    assert {name for source in sources for name in source.flags()} | others == set(DATA_FLAGS)


@pytest.mark.parametrize("archive", ["format-1-finetuned", "format-2", "format-3"])
def test_a_stored_fine_tuned_run_gives_the_output_that_it_gave(tmp_path, archive):
    unpacked(archive, tmp_path)
    (found,) = tfm.load(tmp_path / "regress").predict([("oak elm.", "ash")])
    assert found == pytest.approx(json.loads((tmp_path / "regress.json").read_text())[0], abs=1e-5)


@pytest.mark.parametrize("archive", ["format-1-forerunners", "format-2", "format-3"])
@pytest.mark.parametrize("kind", FORERUNNERS)
def test_a_stored_forerunner_gives_the_output_that_it_gave(tmp_path, kind, archive):
    outputs = json.loads((unpacked(archive, tmp_path) / "outputs.json").read_text())
    assert_close(tfm.load(tmp_path / kind).embed(["oak elm."])[0].tolist(), outputs[kind], 1e-4)


def test_a_stored_skip_gram_run_resumes_with_its_adagrad(tmp_path, capsys):
    text = write_documents(unpacked("format-1-forerunners", tmp_path) / "t.txt", toy_documents(60))
    tfm.pretrain("word2vec", text, out=tmp_path / "word2vec", steps=6, width=8, batch_tokens=256)
    assert "resumed from step 4" in capsys.readouterr().err
    assert json.loads((tmp_path / "word2vec/config.json").read_text())["training"]["optimizer"] == "adagrad"


@pytest.mark.parametrize("archive", ["format-2", "format-3"])
@pytest.mark.parametrize("kind", ["translator", "regress"])
def test_a_saved_model_has_the_weights_of_the_run_that_it_was_saved_from(tmp_path, kind, archive):
    run, saved = (tfm.load(unpacked(name, tmp_path / name) / kind) for name in (archive, f"{archive}-saved"))
    assert (type(saved), saved.module, saved.tokenizer.digest) == (type(run), run.module, run.tokenizer.digest)
    assert_same(saved.params, run.params)


def test_compare_gives_an_older_run_the_options_that_it_had_before_they_were_named(tmp_path, command):
    old, new = (unpacked(name, tmp_path / name) / "bert" for name in ("format-1", "format-2"))
    settings = json.loads((new / "config.json").read_text())
    assert "head_start" not in json.loads((old / "config.json").read_text())["options"]
    for head_start, shown in (False, []), (True, [["head_start", "false", "true"]]):
        settings["options"]["head_start"] = head_start
        (new / "config.json").write_text(json.dumps(settings))
        rows = map(str.split, command("compare", old, new)[1].splitlines())
        assert [row for row in rows if row[0] == "head_start"] == shown


@pytest.mark.parametrize("kind", ["translator", "bert"])
def test_compare_gives_an_older_run_the_model_fields_that_it_had_before_they_were_named(tmp_path, command, kind):
    old, new = (unpacked("format-1", tmp_path / name) / kind for name in ("old", "new"))
    settings = json.loads((new / "config.json").read_text())
    settings["model"] = dataclasses.asdict(tfm.load(new).module.config)
    (new / "config.json").write_text(json.dumps(settings))
    assert command("compare", old, new)[1].splitlines()[1].startswith("steps done")
