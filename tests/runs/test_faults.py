"""Damaged files, full disks, and a Hub that does not give a model."""

import http.server
import io
import os
import random
import shutil
import threading
from types import SimpleNamespace

import huggingface_hub.constants
import numpy as np
import pytest

import tfm
from tests.stored.test_stored_runs import unpacked
from tests.toy import QUICK, assert_same, flags, random_encoder, toy_pairs
from tests.training.processes import finish, free_port, start
from tfm.runs.checkpoints import Checkpoints
from tfm.runs.folder import Run
from tfm.runtime.paths import as_path, user_cache
from tfm.training.config import TrainingConfig
from tfm.training.progress import Progress

STATE = {"params": {"a": np.arange(900, dtype=np.float32)}}
SLOW, SLOWEST = pytest.mark.slow, [pytest.mark.slow, pytest.mark.slowest]
OTHER_RUNS = ["translator", "gpt", "elmo", "regress"]


def flip(path, bit):
    data = bytearray(path.read_bytes())
    data[bit // 8] ^= 1 << bit % 8
    path.write_bytes(data)


def everything(model):
    return model.module, model.network.limits, model.tokenizer.digest


@pytest.mark.parametrize(
    "name", ["word2vec", pytest.param("bert", marks=SLOW), *(pytest.param(x, marks=SLOWEST) for x in OTHER_RUNS)]
)
def test_a_flipped_bit_changes_nothing_or_is_refused_by_the_files_name(tmp_path, name):
    folder, rng, refused = unpacked("format-2", tmp_path) / name, random.Random(0), set()
    whole = tfm.load(folder)
    for path in sorted(path for path in folder.rglob("*") if path.is_file() and path.stat().st_size):
        for bit in rng.sample(range(8 * path.stat().st_size), 12 if path.parent == folder else 3):
            flip(path, bit)
            try:
                model = tfm.load(folder)
            except tfm.UserError as error:
                refused.add((path.name, str(path) in str(error)))
            else:
                assert everything(model) == everything(whole)
                assert_same(model.params, whole.params)
            flip(path, bit)
    assert all(named for _, named in refused), refused
    assert {"config.json", "_CHECKPOINT_METADATA", "checksums.json", "manifest.ocdbt"} < dict(refused).keys()


def save(checkpoints, step, best):
    checkpoints.save({"params": {"a": STATE["params"]["a"] + step}}, Progress(step, 1.0, best, 0.5))
    checkpoints.wait()


def largest_file(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=os.path.getsize)


@pytest.mark.parametrize("checksums", [True, False])
def test_a_damaged_checkpoint_is_set_aside_only_if_another_is_whole(tmp_path, capsys, checksums):
    checkpoints = Checkpoints(as_path(tmp_path))
    save(checkpoints, 1, best=1)
    save(checkpoints, 2, best=1)
    checkpoints.set_aside_damaged()
    assert (checkpoints.steps(), capsys.readouterr().err) == ([1, 2], "")
    largest_file(tmp_path / "2").write_bytes(b"")
    if not checksums:
        (tmp_path / "2/checksums.json").unlink()
    checkpoints.set_aside_damaged()
    assert (sorted(os.listdir(tmp_path)), "set aside" in capsys.readouterr().err) == (["1", "2.damaged"], True)
    flip(largest_file(tmp_path / "1"), 9000)
    with pytest.raises(tfm.UserError, match="no other checkpoint is whole"):
        checkpoints.set_aside_damaged()
    assert checkpoints.steps() == [1]


@pytest.mark.slow
def test_a_run_resumes_from_its_best_checkpoint_when_the_latest_is_damaged(tmp_path, capsys):
    options = QUICK | {"pairs": toy_pairs(200), "schedule": "inverse-sqrt"}
    tfm.train(**options, steps=2, out=tmp_path / "run")
    shutil.copytree(tmp_path / "run/checkpoints/2", tmp_path / "2")
    whole = tfm.train(**options, steps=4, out=tmp_path / "run")
    shutil.copytree(tmp_path / "2", tmp_path / "run/checkpoints/2", dirs_exist_ok=True)
    flip(largest_file(tmp_path / "run/checkpoints/4"), 9000)
    assert_same(tfm.train(**options, steps=4, out=tmp_path / "run").params, whole.params)
    assert "resumed from step 2" in capsys.readouterr().err


def test_a_run_loads_while_it_replaces_its_checkpoints(tmp_path, monkeypatch):
    run, restore = Run(tmp_path), Checkpoints.restore
    spec = SimpleNamespace(training=TrainingConfig(steps=1))
    save(run.checkpoints, 1, best=1)

    def overtaken(self, step, *arguments):
        if step < 3:
            save(self, step + 1, best=step + 1)
        return restore(self, step, *arguments)

    monkeypatch.setattr(Checkpoints, "restore", overtaken)
    assert Run(tmp_path).params(spec, "best", lambda key: STATE["params"])["a"][0] == 3


@pytest.mark.parametrize(
    ("arguments", "name", "writer"),
    [(["embed"], "a.npy", "numpy.save"), (["attention", "oak"], "a.png", "matplotlib.figure.Figure.savefig")],
)
def test_an_output_is_replaced_whole_or_not_at_all(command, tmp_path, monkeypatch, arguments, name, writer):
    def half(*given):
        file = next(x for x in given if isinstance(x, os.PathLike | io.IOBase))
        file.write(b"half") if isinstance(file, io.IOBase) else file.write_text("half")
        raise OSError(28, "No space left on device")

    random_encoder(tmp_path, layers=1).export(tmp_path / "model")
    (tmp_path / name).write_text("older")
    monkeypatch.setattr(writer, half)
    status, _, err = command(arguments[0], tmp_path / "model", *arguments[1:], "--out", tmp_path / name, stdin="oak\n")
    assert (status, err) == (1, f"error: cannot write {tmp_path / name}: No space left on device\n")
    assert ((tmp_path / name).read_text(), sorted(os.listdir(tmp_path))) == ("older", [name, "model"])


LIMITED = """
import resource, sys
from tfm.cli.main import main

resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.slowest
def test_a_save_that_finds_no_room_gets_one_line(tmp_path):
    (tmp_path / "a.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in toy_pairs(200)), encoding="utf-8")
    arguments = ["train", "--pairs", tmp_path / "a.tsv", *flags(QUICK), "--steps", 1, "--out", tmp_path / "run"]
    (said,) = finish(start(["-c", LIMITED, *arguments], 1, JAX_ENABLE_COMPILATION_CACHE="false"), status=1)
    *_, validation, error = said.splitlines()
    assert (validation.startswith("validation at step 1"), "File too large" in error) == (True, True), said
    assert not (tmp_path / "run/checkpoints/1").exists()


def test_a_user_without_a_home_has_a_cache(monkeypatch):
    for name in "HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert user_cache().is_dir()


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = {"gated": (403, "GatedRepo"), "absent": (404, "RepoNotFound")}[self.path.split("/")[4]]
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("name", "message"), [("gated", "is gated"), ("absent", "not found on the Hub"), ("unreached", "offline")]
)
def test_the_hubs_refusals_are_told_apart(tmp_path, monkeypatch, name, message):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        port = free_port() if name == "unreached" else server.server_port
        for setting, value in {"ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_CACHE": str(tmp_path)}.items():
            monkeypatch.setattr(huggingface_hub.constants, setting, value)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        with pytest.raises(tfm.UserError, match=message):
            tfm.load(f"someone/{name}")
        server.shutdown()
