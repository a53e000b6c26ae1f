import json
import math
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import tfm
from tests.toy import QUICK, flags, job_for, random_encoder, records, toy_documents, toy_pairs
from tfm.inference.jax_network import JaxNetwork
from tfm.runs import jobs
from tfm.runtime import target
from tfm.runtime.absent import assumptions, compile_for
from tfm.runtime.target import Target
from tfm.training.planning import USABLE, Plan, count_collectives, first_plan, fitting_plan, fusion_bytes
from tfm.training.step import Stepper

TOO_LARGE = "RESOURCE_EXHAUSTED: 22G of 16G\n\nA long list of arrays"
HLO = """HloModule step

%fused (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  ROOT %negate = f32[4]{0} negate(%a)
}

%body (state: (f32[4])) -> (f32[4]) {
  %state = (f32[4]{0}) parameter(0)
  %x = f32[4]{0} get-tuple-element(%state), index=0
  %inner = f32[4]{0} fusion(%x), kind=kLoop, calls=%fused
  %sum = f32[4]{0} all-reduce-start(%inner), to_apply=%fused
  ROOT %next = (f32[4]{0}) tuple(%inner)
}

ENTRY %main (p: bf16[2,8], q: (f32[4])) -> f32[4] {
  %p = bf16[2,8]{1,0} parameter(0)
  %q = (f32[4]{0}) parameter(1)
  %pair = (pred[2,8]{1,0}, f32[]) fusion(%p), kind=kInput, calls=%fused
  %library = bf16[2,8]{1,0} custom-call(%p), custom_call_target="__cublas$gemm"
  %splash = bf16[2,8]{1,0} custom-call(%p), custom_call_target="tpu_custom_call"
  ROOT %loop = (f32[4]{0}) while(%q), condition=%fused, body=%body, backend_config={"known_trip_count":{"n":"10"}}
}
"""


def test_bytes_count_fusions_splash_and_each_trip_of_a_loop():
    assert fusion_bytes(HLO) == (32 + 16 + 4) + (32 + 32) + 10 * (16 + 16)
    assert count_collectives(HLO) == {"all-reduce": 1, "all-gather": 0, "reduce-scatter": 0}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "pairs.tsv"
    path.write_text("".join(f"{a}\t{b}\n" for a, b in toy_pairs(300)), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return job_for(
        "translate", tmp_path_factory.mktemp("run"), pairs=toy_pairs(300), **QUICK | {"batch_tokens": 16 * 48}
    )


def test_a_dry_run_prints_the_plan_and_writes_only_the_cache(command, pairs, tmp_path):
    status, out, _ = command("train", "--pairs", pairs, *flags(QUICK), "--steps", 7, "--out", tmp_path, "--dry-run")
    plan = json.loads(out)
    assert (status, [path.name for path in tmp_path.iterdir()]) == (0, ["cache"])
    assert [plan[key] for key in ("steps", "accumulate", "remat", "attention", "fits")] == [7, 1, False, "plain", True]
    assert plan["state_gb"] == pytest.approx(3 * 4 * plan["parameters"] / 1e9, rel=0.01)  # weights and two moments
    assert min(plan["working_gb"], plan["fusion_gb"], plan["collectives"]["all-reduce"]) > 0
    assert plan["assumed"] == []


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--on h100:8", "give --dry-run too"),
        ("--dry-run --on v100:1", "KIND:COUNT"),
        ("--dry-run --on h100:0", "KIND:COUNT"),
        ("--width 1000000", "GB a device for the parameters and the optimizer's state"),
    ],
)
def test_what_cannot_be_planned_or_cannot_fit_is_refused_in_a_line(command, pairs, tmp_path, more, message):
    status, _, err = command("train", "--pairs", pairs, *flags(QUICK), "--out", tmp_path, *more.split())
    assert (status, message in err.splitlines()[-1], (tmp_path / "config.json").exists()) == (1, True, False)


def test_a_model_that_cannot_fit_is_refused_before_its_first_weights_are_counted(pairs, tmp_path):
    with pytest.raises(tfm.UserError, match="GB a device for the parameters"):
        tfm.train(pairs=pairs, out=tmp_path, **QUICK | {"width": 200_000, "head_start": True})
    assert not list(tmp_path.glob("cache/*vectors*"))


def test_on_names_the_extra_that_it_needs(command, pairs, tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    _, _, said = command("train", "--pairs", pairs, "--out", tmp_path, "--dry-run", "--on", "h100:8")
    assert "cuda extra, and no GPU; run: pip install 'jax[cuda12]'" in said


@pytest.mark.slow
@pytest.mark.slowest
def test_a_run_takes_the_least_that_fits_and_makes_the_same_updates(tmp_path, monkeypatch, capsys):
    data, options = toy_pairs(300), QUICK | {"steps": 4, "batch_tokens": 1024, "dropout": 0.1}

    def need(**chosen):
        plan = job_for("translate", tmp_path / "plan", pairs=data, **options | chosen).plan(Target.everywhere())
        return (plan.state + plan.peak + 1) / USABLE

    def losses(memory, **chosen):
        monkeypatch.setattr(jobs, "device_memory", lambda target: memory)
        return [line["loss"] for line in records(tfm.train(pairs=data, **options | chosen).folder) if "loss" in line]

    expected = losses(math.inf)
    assert "to save memory" not in capsys.readouterr().err
    assert losses(need(accumulate=2)) == pytest.approx(expected, abs=1e-4)
    assert "chose --accumulate 2 to save memory" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("memory", "given", "chosen"),
    [
        (9e6, {}, (1, False)),
        (5e6, {}, (2, False)),
        (3e6, {}, (4, False)),
        (1e6, {}, (4, True)),
        (5e6, {"accumulate": 1}, (1, True)),
        (1e6, {"remat": False}, None),
    ],
)
def test_accumulation_comes_before_rematerialisation_and_a_given_flag_stands(job, monkeypatch, memory, given, chosen):
    def working(plan):
        """A megabyte for each of a device's 8 rows, or a fifth of that."""
        return -(-plan.device_rows // plan.config.accumulate) * (2e5 if plan.task.module.remat else 1e6)

    monkeypatch.setattr(Plan, "working", property(working))
    asked = job.spec.training.updated(given)
    plan = fitting_plan(first_plan(job.task, asked, Target.everywhere(), memory), asked)
    if chosen:
        assert (plan.fits, plan.config.accumulate, plan.config.remat) == (True, *chosen)
    else:
        with pytest.raises(tfm.UserError, match="more in a step.*try --remat or a smaller model"):
            plan.require_fit()


def test_a_compiler_option_that_jax_does_not_know_is_left_out(monkeypatch):
    monkeypatch.setattr(target, "GPU_OPTIONS", {"xla_gpu_no_such_option": True})
    assert target.Target("gpu", "any", tuple(jax.devices())).jit(lambda x: x + 1)(1) == 2


def test_a_program_for_absent_gpus_reaches_xla_without_cudnn_and_says_so(monkeypatch):
    def program(x):
        return [jax.ffi.ffi_call(name, x)(x) for name in ("__cudnn$fmhaSoftmax", "another")]

    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda lowered, options=None: lowered.as_text())
    here, absent = Target.here(), Target("gpu", "H100", (), present=False, memory=6e10)
    kept, replaced = (compile_for(devices, jax.jit(program).lower(np.float32(0))) for devices in (here, absent))
    assert ("__cudnn" in kept, "__cudnn" in replaced, "@another" in replaced) == (True, False, True)
    assert assumptions(absent, kept) == ["JAX gets 60.0 GB of each H100"]
    assert "needs no workspace" in assumptions(absent, replaced)[-1]


def refusing_steps(monkeypatch, error, unless):
    """XLA raises `error` for a step, unless that is true of its config. Gives the (accumulate, remat) of each tried."""
    tried, lowered = [], Stepper._lowered

    def refuse():
        raise jax.errors.JaxRuntimeError(error)

    def lower(stepper):
        tried.append((stepper.config.accumulate, stepper.config.remat))
        return lowered(stepper) if unless(stepper.config) else SimpleNamespace(compile=refuse)

    monkeypatch.setattr(Stepper, "_lowered", lower)
    return tried


def test_a_step_that_xla_refuses_in_every_form_does_not_fit(job, monkeypatch):
    tried = refusing_steps(monkeypatch, TOO_LARGE, unless=lambda config: False)
    plan = job.plan(Target.everywhere())
    with pytest.raises(tfm.UserError, match=r"than XLA can find \(RESOURCE_EXHAUSTED: 22G of 16G\).*smaller model"):
        plan.require_fit()
    assert tried == [(parts, remat) for remat in (False, True) for parts in (1, 2, 4, 8)]
    assert [plan.summary()[key] for key in ("fits", "working_gb", "validation_gb")] == [False, None, None]


def test_another_error_of_xla_is_not_taken_for_a_lack_of_memory(job, monkeypatch):
    refusing_steps(monkeypatch, "INTERNAL: a fault", unless=lambda config: False)
    with pytest.raises(jax.errors.JaxRuntimeError, match="a fault"):
        job.plan(Target.everywhere())


@pytest.mark.slow
def test_a_run_whose_first_step_xla_refuses_trains_in_parts(pairs, tmp_path, monkeypatch, capsys):
    tried = refusing_steps(monkeypatch, TOO_LARGE, unless=lambda config: config.accumulate > 1)
    tfm.train(pairs=pairs, out=tmp_path, steps=2, **QUICK)
    assert tried == [(1, False), (2, False)]
    assert "chose --accumulate 2 to save memory" in capsys.readouterr().err
    assert records(tmp_path)[-1]["step"] == 2


@pytest.mark.parametrize(
    ("given", "room", "fits"),
    [
        ({}, 1.01, True),
        ({"fsdp": True}, 1.01, False),
        ({"fsdp": True}, 1.51, True),
        ({"trainable": "norm"}, 1.9, False),
    ],
)
def test_a_plan_has_room_for_the_whole_weights_that_a_validation_takes(job, monkeypatch, given, room, fits):
    """The step takes as much as the weights do. Under --fsdp half of that is gradients, and with few trained, none."""
    monkeypatch.setattr(Plan, "working", property(lambda plan: 4 * plan.stepper.parameters))
    plan = first_plan(job.task, job.spec.training.updated(given), Target.everywhere(), math.inf)
    plan.memory = (plan.state + room * plan.working) / USABLE
    assert plan.fits == fits
    if not fits:
        with pytest.raises(tfm.UserError, match="more to validate, with all the weights on each device"):
            plan.require_fit()


@pytest.mark.slow
def test_fine_tuning_validates_in_no_more_rows_than_a_part_of_its_step(tmp_path, monkeypatch):
    labelled = [(text, str(n % 4)) for n, sentences in enumerate(toy_documents(100)) for text in sentences]
    rows, logits = [], JaxNetwork.logits

    def watched(network, head, windows, batch_size, watch):
        return logits(network, head, windows, batch_size, lambda *found: rows.append(len(found[0])) or watch(*found))

    monkeypatch.setattr(JaxNetwork, "logits", watched)
    options = {"steps": 1, "batch_tokens": 8 * 64, "accumulate": 4, "out": tmp_path / "run"}
    tfm.finetune("classify", random_encoder(tmp_path, layers=1), labelled, valid=labelled[:200], **options)
    assert max(rows) == 8 / 4
