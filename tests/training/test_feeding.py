import itertools
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

import tfm
from tests.toy import QUICK, toy_pairs
from tfm.cli.main import parse
from tfm.data.datasets.batches import training_batches
from tfm.runtime.target import Target
from tfm.tasks.masked_lm.presets import PRESETS
from tfm.training import feeding, loop

SLURM = Path(__file__).parents[2] / "examples/slurm.sh"
GPU, CPU = Target("gpu", "any", ()), Target("cpu", "any", ())


def host(monkeypatch, cores, devices):
    monkeypatch.setattr(feeding, "usable_cores", lambda: cores)
    monkeypatch.setattr(jax, "local_device_count", lambda: devices)


@pytest.mark.parametrize(
    ("target", "cores", "workers", "waits", "warning"),
    [
        (GPU, 32, 9, [600] + [0] * 99, None),
        (GPU, 32, 9, [0] * 50 + [5] + [0] * 49, None),
        (GPU, 32, 9, [0] * 31 + [2] * 69, "waited for batches in 20 of 30 seconds; give more --workers"),
        (GPU, 12, 6, [2] * 100, "20 of 30 seconds; ask for more cores"),
        (GPU, 1, 0, [2] * 100, "has 1 core to feed 8 GPUs"),
        (CPU, 8, 0, [2] * 100, None),
    ],
)
def test_a_starved_run_says_so_once(monkeypatch, capsys, target, cores, workers, waits, warning):
    """Each step takes a second, after one of the `waits` for its batch."""
    clock, taken = SimpleNamespace(now=0), []
    monkeypatch.setattr(feeding, "time", SimpleNamespace(monotonic=lambda: clock.now))
    host(monkeypatch, cores, 8)

    def batches():
        for number, seconds in enumerate(waits):
            clock.now += seconds
            yield number

    for batch in itertools.islice(feeding.watched(batches(), workers, target), len(waits)):
        clock.now += 1
        taken.append(batch)
    assert taken == list(range(len(waits)))
    assert [warning in line for line in capsys.readouterr().err.splitlines()] == ([True] if warning else [])


@pytest.mark.slow
def test_training_watches_its_batches(monkeypatch, capsys, tmp_path):
    """By a clock that moves on whenever a batch has come."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(feeding, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(feeding, "usable_cores", lambda: 64)

    def late_batches(*arguments, **options):
        for batch in training_batches(*arguments, **options):
            clock.now += 20
            yield batch

    monkeypatch.setattr(loop, "training_batches", late_batches)
    tfm.train(pairs=toy_pairs(300), out=tmp_path, steps=5, **QUICK)
    assert capsys.readouterr().err.count("the run is starved") == 1


def test_the_slurm_script_gives_its_task_the_cores_for_all_of_its_workers(monkeypatch, tmp_path):
    asked = dict(re.findall(r"^#SBATCH --([\w-]+)=(.*)", SLURM.read_text(), re.MULTILINE))
    (tmp_path / "srun").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_CPUS_PER_TASK": asked["cpus-per-task"]}
    launched = subprocess.check_output(["bash", SLURM, "text", "out"], env=environment, text=True)
    cores, command = re.fullmatch(r"--cpus-per-task=(\d+) tfm (.*)\n", launched).groups()
    gpus = int(asked["gpus-per-node"])
    host(monkeypatch, int(cores), gpus)
    assert feeding.count_workers(PRESETS[parse(command.split())[1].preset].training, GPU) == gpus + 1
