"""Runs at gs:// paths, on a stand-in for the bucket that lives in this process and uses no network."""

import threading
import time

import fsspec
import pytest
from etils.epath import backend
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

import tfm
from tests.runs.test_resuming import fit
from tests.toy import QUICK, assert_same, random_encoder, toy_pairs
from tfm.runs import locks
from tfm.runtime.paths import as_path, files_in
from tfm.training.records import read_metrics


class Bucket(MemoryFileSystem):
    """As in an object store, a file cannot be appended to or renamed."""

    protocol = ("gs", "gcs")
    store, pseudo_dirs = {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))

    def _open(self, path, mode="rb", **options):
        assert mode in ("rb", "wb")
        return super()._open(path, mode, **options)

    def mv(self, *_, **__):
        raise AssertionError("a bucket cannot rename")


@pytest.fixture(autouse=True)
def _bucket(monkeypatch):
    Bucket.store.clear()
    fsspec.register_implementation("gcs", Bucket, clobber=True)
    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setattr(
        type(backend.fsspec_backend),
        "_get_filesystem",
        lambda _, name: Bucket() if name == "gcs" else LocalFileSystem(),
    )
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)


@pytest.mark.slow
def test_a_run_in_a_bucket_resumes_past_a_half_written_checkpoint_and_loads(tmp_path, capsys):
    def train(out, steps):
        return tfm.train(pairs=toy_pairs(300), out=out, steps=steps, schedule="inverse-sqrt", **QUICK)

    out = as_path("gs://bucket/run")
    train(out, 4)
    (out / "checkpoints/5/_METADATA").write_text("{")
    folders = [train(place, 6).folder for place in ("gs://bucket/run", tmp_path)]
    assert_same(*(tfm.load(folder, checkpoint="latest").params for folder in folders))
    assert "resumed from step 4" in capsys.readouterr().err
    assert [record["step"] for record in read_metrics(out / "metrics.jsonl") if "loss" in record] == [1, 2, 3, 4, 5, 6]
    assert {"curves.png", "tensorboard", "cache", "tokenizer.model"} < {name.split("/")[0] for name in files_in(out)}
    assert not (out / "checkpoints/5").exists()


def test_a_published_model_goes_to_a_bucket_and_comes_back(tmp_path):
    encoder = random_encoder(tmp_path)
    encoder.export("gs://bucket/exported")
    assert_same(tfm.load("gs://bucket/exported").params, encoder.params)
    with pytest.raises(tfm.UserError, match="no folder gs://bucket/mistyped"):
        tfm.load("gs://bucket/mistyped")


@pytest.mark.parametrize("remote", [False, True])
def test_a_living_run_holds_its_folder_and_a_dead_one_does_not(tmp_path, monkeypatch, remote):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.3)
    folder = as_path("gs://bucket/run" if remote else tmp_path)
    (folder / locks.LOCK).write_text(f"left by a killed run at {time.time()}")
    with (
        locks.exclusive(folder),
        pytest.raises(tfm.UserError, match="another run is using"),
        locks.exclusive(folder),
    ):
        pass


@pytest.mark.parametrize("other_has_ended", [False, True])
def test_a_run_whose_lock_was_taken_stops_and_writes_no_more(monkeypatch, other_has_ended):
    out, opened, left = as_path("gs://bucket/run"), Bucket._open, []

    def unless_cut_off(self, *arguments, **options):
        if threading.current_thread() is not threading.main_thread():
            raise RuntimeError("no route to the bucket")
        return opened(self, *arguments, **options)

    def take_over(metrics):
        if metrics["step"] == 2:
            with monkeypatch.context() as patch:
                patch.setattr(Bucket, "_open", unless_cut_off)
                assert locks.Lease(out / locks.LOCK).take()
            if other_has_ended:
                (out / locks.LOCK).unlink()
            left.append({name: file.getvalue() for name, file in Bucket.store.items()})
            time.sleep(4 * locks.HEARTBEAT_SECONDS)

    with pytest.raises(tfm.UserError, match="another run has taken gs://bucket/run"):
        fit(out, steps=9, callbacks=[take_over])
    assert [{name: file.getvalue() for name, file in Bucket.store.items()}] == left
