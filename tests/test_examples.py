"""The scripts in examples/, on toy data."""

import csv
import re
import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import tfm
from tests.toy import assert_close, random_encoder, records, toy_documents, toy_pairs, write_documents

FOLDER = Path(__file__).parents[1] / "examples"
LABELLED = [(text, f"topic {n % 4}") for n, sentences in enumerate(toy_documents(200)) for text in sentences]
TEXTS = [text for text, _ in LABELLED]


@pytest.fixture
def example(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(FOLDER / f"{name}.py"))

    return run


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    random_encoder(folder, layers=1).save(folder / "bert")
    (folder / "train.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in LABELLED))
    return folder


@pytest.fixture(scope="module")
def teacher(files):
    return tfm.finetune("classify", files / "bert", LABELLED, steps=80, learning_rate=0.01, dropout=0.0)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_it_is_short_and_uses_public_names_alone(path):
    code = path.read_text(encoding="utf-8")
    assert len(code.splitlines()) <= 40
    assert set(re.findall(r"\btfm\.(\w+)", code)) <= set(tfm.__all__)
    assert not re.search(r"\._[a-z]", code)


@pytest.mark.slow
@pytest.mark.slowest
def test_r_drop_pulls_two_dropouts_together(example, translator, tmp_path):
    pairs = toy_pairs(1500)
    tfm.train(pairs=pairs, init=translator.folder, dropout=0.2, steps=1, out=tmp_path / "start")
    for name, side in zip("ab", zip(*pairs, strict=True), strict=True):
        (tmp_path / name).write_text("\n".join(side), encoding="utf-8")
    names = example("r_drop", tmp_path / "start", tmp_path / "a", tmp_path / "b", tmp_path / "out")
    batch = jax.tree.map(lambda *rows: np.stack(rows), *names["examples"][:200])
    before, after = (
        jax.jit(names["loss"])(tfm.load(tmp_path / run).params, batch, np.arange(0, 400, 2, dtype=np.uint32))
        for run in ("start", "out")
    )
    assert 0 < after["divergence_loss"][0].sum() < 0.9 * before["divergence_loss"][0].sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["toy", pytest.param("google/bert_uncased_L-2_H-128_A-2", marks=[pytest.mark.peers, pytest.mark.slowest])]
)
def test_adapters_learn_and_leave_the_rest_bit_for_bit(example, files, tmp_path, capsys, model):
    start = files / "bert" if model == "toy" else model
    names = example("adapters", start, files / "train.csv", tmp_path / "run")
    assert "attention_adapter/Dense_0/kernel" in capsys.readouterr().err
    tuned = tfm.load(tmp_path / "run", checkpoint="latest", block=names["Adapted"])
    old, new = (flatten_dict(x.params["params"], sep="/") for x in (tfm.load(start), tuned))
    moved = [path for path in new if path not in old or not np.array_equal(old[path], new[path])]
    assert sorted(moved) == sorted(path for path in new if re.search("adapter|^head/", path))
    assert all(np.any(new[path]) for path in moved)
    if model != "toy":
        assert sum(new[path].size for path in moved) < 0.05 * sum(x.size for x in new.values())
        assert tuned.evaluate(files / "train.csv")["accuracy"] > 90


@pytest.mark.slow
@pytest.mark.slowest
def test_a_mixture_of_experts_trains_with_its_balancing_loss(example, tmp_path):
    names = example("mixture_of_experts", write_documents(tmp_path / "text", toy_documents(100)), 2, tmp_path / "run")
    # An even load gives each layer BALANCE, and one expert for all gives EXPERTS times that.
    even = names["BALANCE"] * names["bert"].module.config.layers
    assert 0.9 * even < records(tmp_path / "run")[0]["auxiliary_loss"] < names["EXPERTS"] * even
    assert "feed_forward" not in names["bert"].params["params"]["encoder"]["layer_0"]
    assert len(names["bert"].fill_mask(["oak [MASK] pine."])[0][0]) == 5


@pytest.mark.slow
def test_lion_logs_each_line_of_a_cosine_schedule(example, files, tmp_path):
    lines = records(example("lion", files / "bert", files / "train.csv", tmp_path / "log.csv")["tuned"].folder)
    with open(tmp_path / "log.csv", newline="") as file:
        logged = list(csv.DictReader(file))
    assert [row["loss"] for row in logged] == [str(line.get("loss", "")) for line in lines]
    rates = [float(row["learning_rate"]) for row in logged if row["loss"]]
    assert 0 < rates[-1] < 1e-6


@pytest.mark.slow
def test_saliency_is_the_slope_by_each_tokens_vector(example, teacher, capsys):
    names = example("saliency", teacher.folder, "oak elm pine.")
    label, *rows = capsys.readouterr().out.splitlines()
    assert (label, [row.split()[0] for row in rows]) == ("topic 1", ["[CLS]", "oak", "elm", "pine", ".", "[SEP]"])

    def by_the_table(params):
        return jax.nn.log_softmax(teacher.logits(params, names["tokens"]))[0, 1]

    table = jax.grad(by_the_table)(teacher.params)["params"]["embedding"]["table"]
    assert_close(names["saliency"], np.linalg.norm(table[np.array(names["ids"])], axis=-1), 1e-3)
