import re

import nbformat
import pytest

import tfm
from notebooks.run import FOLDER, execute, printed

NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
SLOWEST = ("2", "3", "4", "5", "6", "7", "8")


def draws(notebook):
    return any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [pytest.param(p, marks=pytest.mark.slowest) if p.name.startswith(SLOWEST) else p for p in NOTEBOOKS],
    ids=lambda path: path.stem,
)
def test_it_runs_from_a_clean_kernel_draws_and_leaves_nothing(path, tmp_path):
    assert draws(execute(path, tmp_path, NOTEBOOK_STEPS="4"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_is_stored_with_small_outputs_and_uses_public_names_alone(path):
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert draws(notebook)
    assert path.stat().st_size < 750_000
    assert not re.search(r"(?<![\w<])/\w+/\w", printed(notebook)), "an output holds a path"
    code = "\n".join(cell.source for cell in cells)
    assert set(re.findall(r"\btfm\.(\w+)", code)) <= {*tfm.__all__, "sklearn"}
    assert set(re.findall(r"\bplots\.(\w+)", code)) <= set(tfm.plots.__all__)
    assert not re.search(r"\._[a-z]", code)
