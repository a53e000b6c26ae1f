"""A second command takes its traces from the cache, and a command that would compute anything else does not."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from tests.toy import QUICK, flags, records, toy_pairs
from tfm.runtime import traces

# The `tfm` command, which also says how often a block was traced.
COUNTING = """
import atexit, sys
from tfm.cli.main import main
from tfm.layers.block import Block
calls, sublayer = [], Block.norm_before
Block.norm_before = lambda *arguments: calls.append(1) or sublayer(*arguments)
atexit.register(lambda: print(len(calls)))
sys.exit(main())
"""


@pytest.mark.slow
def test_a_second_command_traces_no_block_and_gives_the_same(tmp_path):
    def run(*arguments):
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "compiled")}
        command = [sys.executable, "-c", COUNTING, *map(str, arguments)]
        done = subprocess.run(command, input="red cat.\n", env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        *output, traced = done.stdout.splitlines()
        return output, int(traced)

    def train(out, *more):
        options = flags(QUICK | {"steps": 3, "dropout": 0.1})
        _, traced = run("train", "--pairs", tmp_path / "pairs.tsv", "--out", tmp_path / out, *options, *more)
        return [record.get("loss", record.get("valid_loss")) for record in records(tmp_path / out)], traced

    (tmp_path / "pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in toy_pairs(300)))
    first, traced = train("first")
    assert traced
    assert train("second") == (first, 0)
    other, traced = train("other", "--label-smoothing", "0.5")
    assert traced
    assert other[0] != first[0]

    translation, _ = run("translate", tmp_path / "first", "--json")
    assert run("translate", tmp_path / "second", "--json") == (translation, 0)
    (other_weights,), traced = run("translate", tmp_path / "other", "--json")
    assert not traced
    assert json.loads(other_weights)["score"] != json.loads(translation[0])["score"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "_folder", lambda: tmp_path)
    return tmp_path


def scaled(factor, identity, x=(1, 2)):
    return jax.jit(traces.kept(lambda x: {"y": factor * x}, identity))(np.float32(x))["y"].tolist()


def test_a_trace_is_found_by_its_identity_its_shapes_and_the_source(folder, monkeypatch):
    assert scaled(2, "a") == [2, 4]
    assert scaled(3, "a") == [2, 4]
    assert scaled(3, "b") == [3, 6]
    assert scaled(3, "a", [1]) == [3]
    monkeypatch.setattr(traces, "_surroundings", lambda: "another release")
    assert scaled(5, "a") == [5, 10]


@pytest.mark.parametrize("identity", [None, lambda: None])
def test_a_function_that_cannot_be_told_from_another_is_not_kept(folder, identity):
    assert [scaled(2, identity), scaled(3, identity)] == [[2, 4], [3, 6]]
    assert not list(folder.iterdir())


def test_a_damaged_trace_is_made_again(folder):
    scaled(2, "a")
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert scaled(3, "a") == [3, 6]


def test_the_oldest_traces_make_room(folder, monkeypatch):
    scaled(2, "a")
    (oldest,) = folder.iterdir()
    os.utime(oldest, (0, 0))
    monkeypatch.setattr(traces, "KEPT_BYTES", 1.5 * oldest.stat().st_size)
    scaled(2, "b")
    assert len(list(folder.iterdir())) == 1
    assert not oldest.exists()


def test_python_keeps_no_traces(command, translator):
    assert command("translate", translator.folder, stdin="red cat.\n")[0] == 0
    assert traces._folder() is None
