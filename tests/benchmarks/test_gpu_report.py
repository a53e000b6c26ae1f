"""`make gpu-report` on a CPU, at toy sizes."""

import json

import pytest

from tests.training.processes import finish, start


@pytest.mark.peers
def test_every_part_passes(tmp_path):
    process = start(["-m", "benchmarks.scale.gpu_report", "--report", tmp_path / "report.json"], 1, BENCHMARK_TOY="1")
    finish(process)
    report = json.loads((tmp_path / "report.json").read_text())
    assert min(report[kind]["resumed_from"] for kind in ("translator", "bert")) > 0
    assert min(report[job]["ratio"] for job in ("train_bert_base", "train_transformer_base")) > 0


@pytest.mark.slow
def test_without_a_gpu_it_stops_at_once_and_says_so(tmp_path):
    (said,) = finish(start(["-m", "benchmarks.scale.gpu_report", "--report", tmp_path / "report.json"], 1), status=1)
    assert "no GPU" in said
    assert list(json.loads((tmp_path / "report.json").read_text())) == ["machine"]
