"""What schedulers, containers and clouds do to a run."""

import signal

import pytest

from tests.training.processes import finish, start
from tfm.data.datasets.store import cached
from tfm.runs.folder import Run
from tfm.runtime import cluster
from tfm.runtime.paths import as_path

SIGNALLED = """
import filelock, signal, sys
from tfm.training.signals import deferred_signals, unwinding_on_sigterm

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
with unwinding_on_sigterm(), filelock.SoftFileLock(sys.argv[1]), deferred_signals():
    for _ in range(2):
        signal.raise_signal(int(sys.argv[2]))
    print("saved", flush=True)
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_only_a_second_ctrl_c_cuts_a_save_short_and_no_lock_file_stays(tmp_path, number):
    (said,) = finish(start(["-c", SIGNALLED, tmp_path / "lock", int(number)], 1), status=-number)
    assert said.startswith("saved") == (number == signal.SIGTERM)
    assert not (tmp_path / "lock").exists()


def test_a_user_without_a_name_can_use_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    built = []
    for _ in range(2):
        cached(as_path(tmp_path), "kind", 1, lambda folder: built.append((folder / "a").write_text("x")))
    assert len(built) == 1


def test_an_empty_folder_that_lists_itself_is_usable(tmp_path, monkeypatch):
    run = Run(tmp_path)
    monkeypatch.setattr(type(run.folder), "iterdir", lambda folder: iter([folder]))
    assert run.require_usable(None) is None


@pytest.mark.parametrize(("hosts", "arguments"), [("localhost", None), ("10.0.0.1,10.0.0.2", {})])
def test_a_tpu_with_one_host_waits_for_no_other(monkeypatch, hosts, arguments):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    monkeypatch.setattr("glob.glob", lambda pattern: ["/dev/accel0"])
    monkeypatch.setenv("TPU_WORKER_HOSTNAMES", hosts)
    assert cluster.joining_arguments(cluster.ClusterConfig()) == arguments
