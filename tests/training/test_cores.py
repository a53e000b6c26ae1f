"""Which of a CPU's cores are a step's devices, where the user has not said."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.toy import QUICK, job_for, toy_pairs
from tfm.runs import jobs
from tfm.runtime.target import Target
from tfm.runtime.workers import usable_cores

WIDE = {"width": 768, "batch_tokens": 2048}  # 42 rows of 48 tokens


@pytest.mark.parametrize(
    ("options", "of_cores", "devices", "parts"),
    [
        ({"batch_tokens": 2048}, True, 2, 1),
        ({"batch_tokens": 384}, True, 1, 1),
        ({"batch_tokens": 384, "fsdp": True}, True, 2, 1),
        (WIDE, True, 1, 3),
        (WIDE | {"accumulate": 2}, True, 1, 2),
        (WIDE, False, 2, 1),
    ],
)
def test_a_narrow_models_large_batch_gets_each_core(tmp_path, monkeypatch, options, of_cores, devices, parts):
    monkeypatch.setattr(jobs, "usable_cores", lambda: 1)
    job = job_for("translate", tmp_path, pairs=toy_pairs(2000), **QUICK | options)
    plan = job.first_plan(replace(Target.everywhere(), of_cores=of_cores))
    assert (plan.target.count, plan.stepper.accumulate) == (devices, parts)


@pytest.mark.slow
def test_training_in_python_makes_a_device_of_each_core():
    program = """
import tfm
from tests.toy import QUICK, toy_pairs
for tokens in (1024, 384):
    tfm.train(pairs=toy_pairs(300), **QUICK | {"steps": 1, "batch_tokens": tokens})
"""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counts = [int(line.split()[0]) for line in done.stderr.splitlines() if "(cpu)" in line]
    assert counts == [usable_cores() if usable_cores() <= 4 else 1, 1]
