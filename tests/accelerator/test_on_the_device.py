"""These fail, and do not skip, where JAX has no accelerator."""

import jax
import pytest

import tfm
from tests.toy import QUICK, records, toy_documents, toy_pairs, write_documents
from tfm.layers.kernels import FUSED, TOLERANCE, mismatch

pytestmark = pytest.mark.accelerator


@pytest.fixture(scope="module")
def fused():
    assert jax.default_backend() != "cpu", "JAX has found no GPU or TPU"
    return "cudnn" if jax.default_backend() == "gpu" else "splash"


@pytest.mark.parametrize("depth", [32, 64, 128])
def test_the_fused_kernel_matches_the_plain_core(fused, depth):
    assert mismatch(FUSED[fused][0], 4, depth, "bfloat16") < TOLERANCE


@pytest.mark.parametrize("extra", [{}, {"remat": True, "fsdp": True}, {"pmap": True, "accumulate": 2}])
@pytest.mark.parametrize("kind", ["translate", "bert"])
def test_fused_bfloat16_training_follows_plain_float32(fused, tmp_path, kind, extra):
    def losses(**options):
        options = QUICK | {"steps": 20, "learning_rate": 1e-3, "width": 128} | options
        if kind == "bert":
            model = tfm.pretrain("bert", write_documents(tmp_path / "text", toy_documents(300)), **options)
        else:
            model = tfm.train(pairs=toy_pairs(500), **options)
        return [record["loss"] for record in records(model.folder) if "loss" in record]

    assert losses(attention=fused, dtype="bfloat16", **extra) == pytest.approx(losses(attention="plain"), rel=0.03)
