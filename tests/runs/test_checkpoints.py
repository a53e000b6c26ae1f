"""Checkpoints are read without Orbax, so both directions are checked against its own API."""

import dataclasses

import numpy as np
import orbax.checkpoint as ocp
import pytest

from tests.toy import assert_same
from tfm.errors import UserError
from tfm.runs import orbax_layout
from tfm.runs.checkpoints import Checkpoints
from tfm.runtime.paths import as_path
from tfm.training.progress import Progress

STATE = {"step": np.array(3, np.int32), "params": {"a": np.float32([[1, 2, 3]]), "b": {"c": np.float32([4, 5])}}}
PROGRESS = Progress(3, 1.5, 3, 0.25)


def test_orbax_reads_what_we_save(tmp_path):
    ours = Checkpoints(as_path(tmp_path))
    ours.save(STATE, PROGRESS)
    ours.wait()
    assert ocp.utils.checkpoint_steps(tmp_path) == [3]
    with ocp.PyTreeCheckpointer() as theirs:
        assert_same(theirs.restore(tmp_path / "3"), STATE)
        assert theirs.metadata(tmp_path / "3").custom_metadata == dataclasses.asdict(PROGRESS)


def test_we_read_what_orbax_saves(tmp_path):
    with ocp.PyTreeCheckpointer() as theirs:
        theirs.save(tmp_path / "3", STATE, custom_metadata=dataclasses.asdict(PROGRESS))
    ours = Checkpoints(as_path(tmp_path))
    assert (ours.steps(), ours.progress()) == ([3], PROGRESS)
    assert_same(ours.restore(3, STATE), STATE)


def test_a_failed_save_is_cleared_away_and_names_its_own_cause_even_if_that_fails(tmp_path, monkeypatch):
    def write(path, *_):
        path.with_name(path.name + orbax_layout.UNFINISHED).mkdir(exist_ok=True)
        raise ValueError("a long story: No space left on device")

    def remove(path):
        raise OSError("Directory not empty")

    def save():
        checkpoints = Checkpoints(as_path(tmp_path))
        checkpoints.save({}, Progress(1))
        with pytest.raises(UserError, match="No space left on device; mend that"):
            checkpoints.wait()

    monkeypatch.setattr(orbax_layout, "write", write)
    save()
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setattr(orbax_layout, "remove", remove)
    save()
