import io
import os
import sys

import filelock
import hypothesis
import jax
import pytest

import tfm
from tests.toy import QUICK, toy_pairs
from tfm.cli.main import main
from tfm.runtime.process import keep_compiled_programs

jax.config.update("jax_num_cpu_devices", 2)
if not os.environ.get("TFM_TEST_ACCELERATOR"):
    os.environ["JAX_PLATFORMS"] = "cpu"
    jax.config.update("jax_platforms", "cpu")
    # The models are so small that nearly all the time would go to optimising their machine code.
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
    if jax.__version_info__ < (0, 11):  # later versions may not know this flag, and abort on one that they do not
        os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _compile_each_program_once(tmp_path_factory):
    """Here and in the processes that tests start, and never in the user's own cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    keep_compiled_programs()


@pytest.fixture(scope="session")
def translator(tmp_path_factory):
    """Has learned the toy language. Tests must not change its folder."""
    options = QUICK | {"steps": 500, "learning_rate": 0.01, "dropout": 0.0, "log_every": 50, "eval_every": 250}
    # The workers of one test run share it: the second finds it finished.
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with filelock.FileLock(shared / "translator.lock"):
        return tfm.train(pairs=toy_pairs(1500), out=shared / "translator", **options)


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs `tfm ...` in this process: the exit status, standard output and standard error."""

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run
