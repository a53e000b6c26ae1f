"""What a command writes replaces nothing that a user would miss."""

import json
import os
import stat
import threading
from pathlib import Path

import pytest

import tfm
from tfm.runtime.console import json_line
from tfm.runtime.outputs import require_output
from tfm.runtime.paths import as_path, new_folder, replacing


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("test.tsv").write_text("red cat.\t红猫。\n", encoding="utf-8")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("train.csv", "must be a .jsonl file"),
        ("run/config.json", "must be a .jsonl file"),
        ("run/metrics.jsonl", "a run's own file"),
        ("train.jsonl", "holds something else"),
        ("link.jsonl", "a link to"),
        ("pipe.jsonl", "a pipe or a device"),
        ("/dev/null", "must be a .jsonl file"),
        ("test.tsv", "which is the data"),
    ],
)
def test_predictions_replace_nothing_else(translator, command, here, name, message):
    Path("run").mkdir()
    for file in "train.csv", "train.jsonl", "run/config.json", "run/metrics.jsonl":
        Path(file).write_text('{"input": "a", "line": 1}\n')
    Path("link.jsonl").symlink_to("train.csv")
    os.mkfifo("pipe.jsonl")
    before = contents(here)
    status, out, err = command("evaluate", translator.folder, "--data", "test.tsv", "--predictions", name)
    assert (status, out, contents(here)) == (1, "", before)
    assert message in err
    assert stat.S_ISFIFO(os.stat("pipe.jsonl").st_mode)


def test_predictions_replace_earlier_ones(translator, here):
    for source in "big dog.", "red cat.":
        translator.evaluate(pairs=[(source, "猫")], predictions="answers.jsonl")
    assert json.loads(Path("answers.jsonl").read_text(encoding="utf-8"))["input"] == "red cat."


def test_no_other_output_replaces_an_input_a_runs_picture_or_a_pipe(here):
    for file in "config.json", "curves.png", "lines.npy":
        Path(file).touch()
    os.mkfifo("pipe.png")
    with pytest.raises(tfm.UserError, match="a run's own file"):
        require_output("--out", "curves.png", [".png"])
    with pytest.raises(tfm.UserError, match="which is the data"):
        require_output("--out", "lines.npy", [".npy"], [here / "lines.npy"])
    with pytest.raises(tfm.UserError, match="a pipe or a device"), replacing("pipe.png"):
        pass


def test_two_threads_that_write_in_one_folder_keep_their_own_records(tmp_path):
    both_have_written = threading.Barrier(2, timeout=60)

    def write(name):
        with replacing(tmp_path / f"{name}.jsonl") as partial:
            partial.write_text(name)
            both_have_written.wait()

    threads = [threading.Thread(target=write, args=(name,)) for name in "ab"]
    for step in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            step(thread)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.jsonl": "a", "b.jsonl": "b"}


@pytest.mark.parametrize("out", [".", "../link"])
def test_an_empty_folder_is_filled_and_stays_the_same_folder(translator, tmp_path, monkeypatch, out):
    """As a mount point has to."""
    folder = tmp_path / "empty"
    folder.mkdir()
    (tmp_path / "link").symlink_to(folder)
    monkeypatch.chdir(folder)
    inode = folder.stat().st_ino
    translator.save(out)
    assert folder.stat().st_ino == inode
    assert tfm.load(folder).tokenizer.digest == translator.tokenizer.digest
    assert not [*tmp_path.rglob("*.partial")]


@pytest.mark.parametrize("left", ["out/.partial", ".out.partial"])
def test_what_a_killed_export_left_is_cleared_by_the_next(tmp_path, left):
    (tmp_path / left / "model").mkdir(parents=True)
    (tmp_path / left / "model/half").touch()
    with new_folder(as_path(tmp_path / "out"), last="whole") as folder:
        assert folder.parent == as_path(tmp_path / left)
        (folder / "whole").touch()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "out", tmp_path / "out/whole"]


def test_a_second_export_leaves_one_that_is_under_way_alone(tmp_path):
    out = as_path(tmp_path / "out")
    with new_folder(out, last="whole") as folder:
        (folder / "whole").touch()
        with pytest.raises(tfm.UserError, match="another process is writing"), new_folder(out, last="whole"):
            pass
    assert (out / "whole").exists()


def test_json_holds_no_nan():
    assert json_line({"NaN": [float("nan"), -float("inf"), 0.5]}) == '{"NaN": [null, null, 0.5]}'
