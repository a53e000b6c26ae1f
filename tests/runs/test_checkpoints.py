"""A checkpoint's files, against safetensors' own reader and against what Orbax writes."""

import dataclasses
import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
import safetensors.numpy

from tests.toy import assert_same
from tfm.errors import UserError
from tfm.runs import checkpoint_files
from tfm.runs.checkpoints import Checkpoints
from tfm.runtime.devices import Pieces
from tfm.runtime.paths import PARTIAL, as_path
from tfm.training.progress import Progress

STATE = {"step": np.array(3, np.int32), "params": {"a": np.float32([[1, 2, 3]]), "b": {"c": np.float32([4, 5])}}}
PROGRESS = Progress(3, 1.5, 3, 0.25)
MATRIX = np.arange(24, dtype=np.float32).reshape(4, 6)


def saved(folder, state, progress=PROGRESS):
    checkpoints = Checkpoints(as_path(folder))
    checkpoints.save(state, progress)
    checkpoints.wait()
    return checkpoints


def test_a_checkpoint_is_safetensors_and_json_that_others_may_read(tmp_path):
    saved(tmp_path, STATE)
    arrays, progress = tmp_path / "3/state.safetensors", tmp_path / "3/progress.json"
    found = {name: x.tolist() for name, x in safetensors.numpy.load_file(arrays).items()}
    assert found == {"step": 3, "params.a": [[1, 2, 3]], "params.b.c": [4, 5]}
    assert json.loads(progress.read_text()) == dataclasses.asdict(PROGRESS)
    assert arrays.stat().st_mode == progress.stat().st_mode


def test_arrays_of_any_kind_come_back_as_they_were(tmp_path):
    state = {"half": MATRIX.astype(jnp.bfloat16), "turned": MATRIX.T, "empty": MATRIX[:0], "a@1.b": np.array(True)}
    state |= {"float8": MATRIX.astype(jnp.float8_e4m3fn), "int8": -MATRIX.astype(np.int8)}
    found = saved(tmp_path, state).restore(3, state)
    for name, x in state.items():
        assert (found[name].dtype, found[name].shape, found[name].tolist()) == (x.dtype, x.shape, x.tolist())


def test_a_checkpoint_of_orbax_is_read_and_then_replaced_with_what_its_killed_save_left(tmp_path):
    with ocp.PyTreeCheckpointer() as theirs:
        theirs.save(tmp_path / "3", STATE, custom_metadata=dataclasses.asdict(PROGRESS))
    (tmp_path / "4.orbax-checkpoint-tmp").mkdir()
    ours = Checkpoints(as_path(tmp_path))
    assert (ours.steps(), ours.progress()) == ([3], PROGRESS)
    assert_same(ours.restore(3, STATE), STATE)
    saved(tmp_path, STATE, Progress(5))
    assert [path.name for path in tmp_path.iterdir()] == ["5"]


@pytest.mark.parametrize("processes", [1, 3])
@pytest.mark.parametrize("region", [(), np.s_[1:3, 1:5], np.s_[0:4, 4:6]])
def test_any_region_is_read_from_the_pieces_of_any_number_of_processes(tmp_path, monkeypatch, processes, region):
    monkeypatch.setattr(jax, "process_count", lambda: processes)
    for process in range(processes):
        assert Checkpoints(as_path(tmp_path)).steps() == []
        monkeypatch.setattr(jax, "process_index", lambda process=process: process)
        pieces = Pieces({(0, 2 * process): MATRIX[:, 2 * process : 2 * process + 2]})
        checkpoints = saved(tmp_path, {"a": pieces if processes > 1 else MATRIX})
    assert checkpoints.restore(3, {"a": MATRIX}, lambda shape: region)["a"].tolist() == MATRIX[region].tolist()
    for other in {"a": MATRIX.T}, {"a": MATRIX[:, :2]}, {"b": MATRIX}:
        with pytest.raises(UserError, match=r"^\S+ belongs to another model"):
            checkpoints.restore(3, other)


def test_reading_imports_no_training_code_and_no_reader_of_older_formats(tmp_path):
    saved(tmp_path, STATE)
    program = f"""
import sys, numpy
from tfm.runs.checkpoints import Checkpoints, Path
assert Checkpoints(Path({str(tmp_path)!r})).restore(3, dict(step=numpy.array(0)))["step"] == 3
print(*sys.modules)
"""
    imported = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"orbax", "tensorstore", "tfm.training.sharding", "tfm.training.step"} & set(imported)


def test_a_failed_save_is_cleared_away_and_names_its_own_cause_even_if_that_fails(tmp_path, monkeypatch):
    def write(path, *_):
        path.with_name(path.name + PARTIAL).mkdir(exist_ok=True)
        raise ValueError("a long story: No space left on device")

    def remove(path):
        raise OSError("Directory not empty")

    def save():
        checkpoints = Checkpoints(as_path(tmp_path))
        checkpoints.save({}, Progress(1))
        with pytest.raises(UserError, match="No space left on device; mend that"):
            checkpoints.wait()

    monkeypatch.setattr(checkpoint_files, "write", write)
    save()
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setattr(checkpoint_files, "remove", remove)
    save()
