import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.toy import QUICK, flags, toy_pairs
from tfm import __version__

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_from_a_wheel_and_from_git_with_no_extras_it_trains_and_translates(tmp_path):
    """Both are made from the last commit."""

    def run(*command, **options):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    pip, tfm = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/tfm"
    (tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in toy_pairs(1500)), encoding="utf-8")
    recipe = flags(QUICK | {"steps": 500, "learning_rate": 0.01, "dropout": 0.0, "log_every": 100})
    run(sys.executable, "-m", "venv", "venv")
    run(pip, "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
    for number, source in enumerate([*tmp_path.glob("tfm-*.whl"), f"git+{ROOT.as_uri()}"]):
        run(pip, "install", "--no-compile", source)
        assert not {"torch", "tensorflow"} & {line.split("==")[0].lower() for line in run(pip, "freeze").splitlines()}
        run(tfm, "train", "--pairs", "pairs.tsv", "--out", f"run{number}", *recipe)
        assert run(tfm, "translate", f"run{number}", input="red cat.\n") == "红猫。\n"
        run(tfm, "attention", f"run{number}", "red cat.", "--out", "page.html")  # it needs the package's data files
        assert run(tfm, "--version") == f"tfm {__version__}\n"
        assert [*tmp_path.glob("venv/lib/*/site-packages/tfm/py.typed")]
        assert [*tmp_path.glob("venv/lib/*/site-packages/tfm/serving/page/try.js")]
        run(pip, "uninstall", "--yes", "tfm")
    assert number == 1
