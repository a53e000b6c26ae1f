import json
import os
import re
import signal
import time

import jax
import numpy as np
import pytest

from benchmarks.scale.kills import last_saved, trial
from tests.toy import QUICK, flags, job_for, records, toy_documents, toy_pairs, write_documents
from tests.training.processes import finish, start, start_pair
from tfm.data.datasets.batches import evaluation_batches
from tfm.runtime import cluster
from tfm.runtime.target import Target
from tfm.training.step import Stepper

# 7 rows a batch, and validation sets that no count of devices divides.
OPTIONS = flags(QUICK | {"steps": 40, "dropout": 0.1, "learning_rate": 0.003, "valid_size": 23})
IN_TURN = "import json, sys; from tfm.cli.main import main; sys.exit(any(map(main, json.loads(sys.argv[1]))))"


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in toy_pairs(900)), encoding="utf-8")
    text = write_documents(folder / "text", toy_documents(500))
    return {
        "translate": ["train", "--pairs", str(folder / "pairs.tsv"), *OPTIONS, "--batch-tokens", "350"],
        "bert": ["pretrain", "bert", "--text", str(text), *OPTIONS, "--batch-tokens", "224", "--optimizer", "muon"],
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["translate", pytest.param("bert", marks=pytest.mark.slowest)])
def test_every_layout_gives_the_losses_and_scores_of_one_device(commands, tmp_path, kind):
    def in_turn(devices, layouts):
        runs = [[*commands[kind], *more.split(), "--out", str(tmp_path / name)] for name, more in layouts.items()]
        return start(["-c", IN_TURN, json.dumps(runs)], devices)

    four = in_turn(4, {"data": "", "fsdp": "--fsdp --remat --accumulate 2", "pmap": "--pmap --accumulate 2"})
    finish(in_turn(1, {"one": ""}))
    first, second = finish(*start_pair([*commands[kind], "--fsdp"], [tmp_path / "hosts"] * 2, devices=2))
    (said,) = finish(four)
    assert all(f"4 devices (cpu), {name} parallel" in said for name in ("data", "fsdp", "pmap"))
    assert ("4 devices (cpu) in 2 processes" in first, "loss" in second) == (True, False)
    *steps, scores = records(tmp_path / "one")
    assert len(steps) == 40
    for name in ("data", "fsdp", "pmap", "hosts"):
        *other_steps, other_scores = records(tmp_path / name)
        assert [r["loss"] for r in other_steps] == pytest.approx([r["loss"] for r in steps], abs=1e-3)
        assert other_scores == pytest.approx(scores, abs=1e-3)


@pytest.mark.slow
def test_sigterm_to_one_process_stops_both_and_they_agree_on_the_minutes(commands, tmp_path):
    arguments = [*commands["translate"], "--log-every", 20, "--pmap"]
    del arguments[arguments.index("--steps") : arguments.index("--steps") + 2]
    pair = start_pair([*arguments, "--minutes", 30], [tmp_path] * 2)
    while pair[0].poll() is None and not ((tmp_path / "metrics.jsonl").exists() and records(tmp_path)):
        time.sleep(0.1)
    (refused,) = finish(start(["-m", "tfm", *arguments, "--out", tmp_path], 1), status=1)
    assert "another run is using" in refused
    pair[1].send_signal(signal.SIGTERM)
    assert "stopped and saved at step" in finish(*pair, status=-signal.SIGTERM)[0]
    minutes = records(tmp_path)[-1]["seconds"] / 60 + 0.3
    said, _ = finish(*start_pair([*arguments, "--minutes", minutes], [tmp_path] * 2))
    assert ("resumed from step" in said, "finished at step" in said) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("killed", [0, 1])
def test_a_lost_process_gets_one_line_and_the_run_resumes_in_another_layout(commands, tmp_path, killed):
    arguments = [*commands["translate"], "--checkpoint-every", 5]
    pair = start_pair([*arguments, "--fsdp", "--steps", 100_000], [tmp_path] * 2)
    while pair[0].poll() is None and not last_saved(tmp_path):
        time.sleep(0.05)
    pair[killed].kill()
    pair[killed].communicate()
    said = pair[1 - killed].communicate(timeout=200)[0]
    assert said.splitlines()[-1].endswith("it resumes from the last checkpoint")
    assert (said.count("error:"), "Traceback" in said, "stack trace" in said) == (1, False, False)
    step = last_saved(tmp_path)
    assert sorted(os.listdir(tmp_path / f"checkpoints/{step}")) == ["process-0-of-2", "process-1-of-2"]
    (said,) = finish(start(["-m", "tfm", *arguments, "--no-fsdp", "--steps", step + 1, "--out", tmp_path], 1))
    assert f"resumed from step {step}" in said


@pytest.mark.slow
@pytest.mark.slowest
def test_hosts_that_do_not_share_a_folder_say_so(commands, tmp_path):
    for said in finish(*start_pair(commands["translate"], [tmp_path / "a", tmp_path / "b"]), status=1):
        assert "process 1 does not see the same --out" in said
        assert "Traceback" not in said


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again_ends_at_the_same_weights(commands, tmp_path):
    found = trial(commands["translate"][1:3], tmp_path, kills=3, steps=40, device_counts=[2])
    assert (found["relative_difference"], found["each_step_logged_once"]) == (0, True)


HYBRID = """
import jax, numpy as np, sys
from tests.toy import QUICK, assert_close, job_for, toy_pairs
from tfm.data.datasets.batches import training_batches
from tfm.runtime.target import Target

def updated(**options):
    target = Target.everywhere(hosts=2)
    stepper = job_for("translate", sys.argv[1], target, pairs=toy_pairs(200), **QUICK | options).plan(target).stepper
    batch = next(training_batches(stepper.task.train, stepper.batch_rows, 4, 0))
    return stepper, stepper.update(stepper.new_state(), batch, 0.1)[0]

(stepper, sharded), (_, whole) = updated(fsdp=True), updated()
assert_close(jax.device_get(sharded["optimizer"]), jax.device_get(whole["optimizer"]))
kernel = sharded["params"]["params"]["encoder"]["layer_0"]["feed_forward"]["expand"]["kernel"]
print([shard.index[0].start for shard in kernel.addressable_shards], "reduce-scatter" in stepper.compiled.as_text())
"""


@pytest.mark.slow
@pytest.mark.slowest
def test_fsdp_shards_within_a_host_and_sums_gradients_across_hosts(tmp_path):
    half = QUICK["width"] // 2
    assert finish(start(["-c", HYBRID, tmp_path], 4))[0].splitlines()[-1] == f"{[0, half, 0, half]} True"


@pytest.mark.slow
@pytest.mark.slowest
def test_under_fsdp_each_of_eight_devices_holds_a_sixth_at_most(tmp_path):
    script = f"""
import jax
from tests.toy import job_for, toy_pairs
from tfm.runtime.target import Target
from tfm.data.datasets.batches import training_batches
from tfm.training.step import Stepper

job = job_for("translate", {str(tmp_path)!r}, pairs=toy_pairs(200), fsdp=True, **{QUICK})
stepper = Stepper(job.task, job.spec.training, Target.everywhere())
state, _ = stepper.update(stepper.new_state(), next(training_batches(job.task.train, 8, 8, 0)), 0.1)
leaves = jax.tree.leaves(state)
print(max(sum(x.addressable_data(n).nbytes for x in leaves) for n in range(8)) / sum(x.nbytes for x in leaves))
"""
    assert 1 / 8 <= float(finish(start(["-c", script], 8))[0].split()[-1]) <= 1 / 6


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["tpu", pytest.param("gpu", marks=pytest.mark.slowest)])
@pytest.mark.parametrize("kind", [pytest.param("translate", marks=pytest.mark.slowest), "bert"])
def test_the_papers_models_lower_for_accelerators(tmp_path, platform, kind):
    target = Target(platform, "any", tuple(jax.devices()), present=False)
    # cuDNN's kernel lowers only where its library is installed.
    options = {"dtype": "bfloat16", "fsdp": True, "accumulate": 1, "remat": platform == "gpu"}
    options["attention"] = "splash" if platform == "tpu" else "plain"
    if kind == "bert":
        text = write_documents(tmp_path / "text", toy_documents(900))
        job = job_for("masked_lm", tmp_path / "run", target, text=text, preset="large", **options)
    else:
        job = job_for("translate", tmp_path, target, pairs=toy_pairs(200), preset="base", **options)
    stepper = Stepper(job.task, job.spec.training, target)
    assert sum(x.size for x in jax.tree.leaves(stepper.shapes["params"])) > (300e6 if kind == "bert" else 44e6)
    batch = next(evaluation_batches(job.task.train, 4, 2))
    export = jax.export.export(stepper.layout.step, platforms=["cuda" if platform == "gpu" else platform])
    program = export(stepper.shapes, batch, np.float32(0)).mlir_module()
    assert ("tpu_custom_call" in program) == (platform == "tpu")
    # Only an accelerator's program adds the residual in bfloat16.
    assert re.search(rf"stablehlo.add .* tensor<2x\d+x{job.spec.model.width}xbf16>", program)


@pytest.mark.parametrize(("nodes", "visible", "ids"), [(2, "0,1,2,3", []), (1, "0,1", None), (1, "0", [])])
def test_one_slurm_task_a_node_keeps_all_of_its_gpus(monkeypatch, nodes, visible, ids):
    assert cluster.joining_arguments(cluster.ClusterConfig()) is None
    slurm = {"NTASKS": 2, "STEP_NUM_NODES": nodes, "STEP_NODELIST": "127.0.0.1"}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert cluster.joining_arguments(cluster.ClusterConfig())["local_device_ids"] == ids
    assert cluster.joining_arguments(cluster.ClusterConfig(processes=1)) is None
