"""What XLA compiles for H100s that are not here. `make test-all` installs the cuda extra apart, with two JAXes."""

import subprocess
from functools import partial
from pathlib import Path

import pytest

from benchmarks.scale.plans import PRESETS, dry_run, write_data

pytestmark = pytest.mark.peers
ENVIRONMENTS = Path(__file__).parents[2] / ".venv"


@pytest.fixture(params=["cuda", "cuda-newest"], ids=["pinned", "newest"])
def python(request, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")  # the newest JAX aborts on our other flag
    return ENVIRONMENTS / request.param / "bin/python"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    write_data(folder)
    return folder


@pytest.fixture
def plan(python, folder):
    return partial(dry_run, python, folder)


def test_bert_base_moves_and_keeps_little(plan):
    found = plan("bert", "--preset base --batch-tokens 32768 --on h100:1")
    assert (found["attention"], found["accumulate"], found["remat"]) == ("cudnn", 1, False)
    assert found["parameters"] > 110e6
    assert found["fusion_gb"] <= 34  # with XLA's own norm
    assert found["working_gb"] <= 9
    assert "needs no workspace" in found["assumed"][-1]


def test_heads_that_cudnn_does_not_take_are_planned_with_plain_attention(plan):
    found = plan("bert", "--width 100 --heads 5 --layers 1 --on h100:1")
    assert (found["attention"], found["assumed"]) == ("plain", ["JAX gets 63.7 GB of each NVIDIA H100 80GB HBM3"])


def test_relative_positions_need_less_memory_with_cudnn(plan):
    flags = "--preset base --layers 2 --positions relative --on h100:1"
    fused, plain = plan("translator", flags), plan("translator", f"{flags} --attention plain")
    assert fused["attention"] == "cudnn"
    assert fused["working_gb"] < plain["working_gb"]


GRADIENT = """
import jax, tfm
from tfm.kernels.choice import for_training
from tfm.runtime.absent import absent_target

jax.config.update("jax_platforms", "cpu")
chosen = for_training("auto", absent_target("h100"), tfm.BertConfig.preset("base"), "bfloat16", 512)
segments = jax.numpy.ones((2, 512), int)
loss = lambda x: chosen.operations[tfm.attend](x, x, x, tfm.Mask(segments, segments)).sum()
program = jax.make_jaxpr(jax.grad(loss))(jax.ShapeDtypeStruct((2, 512, 12, 64), "bfloat16"))
print(*(len(step.outvars) for step in program.eqns if "attention_bwd" in step.primitive.name), *chosen.notes)
"""


def test_cudnn_computes_no_gradient_for_the_mask_or_else_the_run_says_so(python):
    gradients, notes = subprocess.check_output([python, "-c", GRADIENT], text=True).split(maxsplit=1)
    assert int(gradients) == (4 if "a gradient for the mask" in notes else 3)


def test_fsdp_saves_working_memory(plan):
    found = plan("bert", "--preset large --batch-tokens 16384 --fsdp --remat --on h100:8")
    assert (found["accumulate"], found["parameters"] > 335e6) == (1, True)
    assert found["working_gb"] <= 1.5
    assert found["validation_gb"] > 4 * found["parameters"] / 1e9
    assert found["collectives"]["reduce-scatter"] > 0


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize(("kind", "preset"), PRESETS)
def test_every_preset_fits(plan, kind, preset, count):
    assert plan(kind, f"--preset {preset} --on h100:{count}")["fits"]
