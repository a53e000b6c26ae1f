import errno
import json
import math
import os
import re
import shutil
import signal
import sys

import jax
import pytest
import safetensors.numpy
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c

import tfm
from tests.toy import QUICK, SMALL, assert_same, flags, job_for, records, toy_documents, toy_pairs, write_documents
from tests.training.processes import finish, start
from tfm.data.datasets.batches import evaluation_batches
from tfm.tasks.translate.task import TranslationTask
from tfm.training import loop

PAIRS = toy_pairs(300)
OPTIONS = QUICK | {"steps": 14, "checkpoint_every": 4}


def train(out, **options):
    return tfm.train(**{"pairs": PAIRS, "out": out} | OPTIONS | options)


def losses(folder):
    return [(record["step"], record["loss"]) for record in records(folder) if "loss" in record]


def at_step(monkeypatch, when, action):
    """Runs `action` as that step begins. A number that it returns becomes the step's rate."""
    rate = loop.learning_rate
    monkeypatch.setattr(loop, "learning_rate", lambda c, step, n: (step == when and action()) or rate(c, step, n))


def crash():
    raise MemoryError


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"))


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken.folder, tmp_path / "moved", ignore=shutil.ignore_patterns("cache"))


@pytest.mark.parametrize(
    ("stop", "error", "saved"),
    [
        (crash, MemoryError, 8),
        pytest.param(lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt, 10, marks=pytest.mark.slow),
    ],
)
def test_a_run_stopped_in_its_second_epoch_resumes_to_the_same_weights(
    unbroken, tmp_path, monkeypatch, capsys, stop, error, saved
):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    with monkeypatch.context() as patch:
        at_step(patch, 10, stop)
        with pytest.raises(error):
            train(tmp_path)
    assert 1 < records(tmp_path)[saved - 1]["epoch"] < 2
    assert_same(train(tmp_path).params, unbroken.params)
    assert f"resumed from step {saved}" in capsys.readouterr().err
    assert losses(tmp_path) == losses(unbroken.folder)


@pytest.mark.slow
def test_a_finished_run_says_so_and_a_larger_budget_extends_it(finished, capsys):
    before = losses(finished)
    train(finished)
    assert "already finished" in capsys.readouterr().err
    train(finished, steps=16, learning_rate=1e-4)
    assert "resumed from step 14" in capsys.readouterr().err
    assert losses(finished)[:14] == before
    assert [step for step, _ in losses(finished)] == list(range(1, 17))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"width": 64}, "--width 32, not 64"),
        ({"vocab_size": 300}, "with( different tokenizer;)? --vocab-size 310, not 300\\. "),
        ({"seed": 1}, "--seed 0, not 1"),
        ({"pairs": PAIRS[1:]}, "different training data"),
    ],
)
def test_another_model_or_other_data_is_refused_by_name(finished, change, message):
    before = {path: path.read_bytes() for path in finished.rglob("*") if path.is_file()}
    with pytest.raises(tfm.UserError, match=message):
        train(finished, steps=20, **change)
    assert {path: path.read_bytes() for path in finished.rglob("*") if path.is_file()} == before


def test_another_model_to_start_from_is_refused_without_a_list_of_its_sizes(finished, translator):
    with pytest.raises(tfm.UserError, match="did not start from this model; give a new --out"):
        tfm.train(pairs=PAIRS, out=finished, init=translator.folder)


@pytest.mark.parametrize("when", [6, 8])
def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch, when):
    at_step(monkeypatch, when, lambda: math.inf)
    with pytest.raises(tfm.UserError, match="not finite at step [78]; the checkpoint of step 4 is kept"):
        train(tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["4"]
    assert all(math.isfinite(loss) for _, loss in losses(tmp_path))


@pytest.mark.parametrize(("metric", "best"), [("bleu", "4"), ("loss", "8")])
@pytest.mark.slow
def test_the_latest_and_the_best_checkpoints_are_kept(tmp_path, monkeypatch, unbroken, metric, best):
    scores = iter([9.0, 1.0, 5.0, 6.0])
    monkeypatch.setattr(TranslationTask, "validate", lambda *_: {metric: next(scores)})
    trained = train(tmp_path, eval_every=4, best_metric=metric)
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {best, "14"}
    assert_same(tfm.load(tmp_path, checkpoint="latest").params, unbroken.params)
    with pytest.raises(AssertionError):
        assert_same(trained.params, unbroken.params)


def test_a_run_folder_holds_its_reports(unbroken):
    assert (unbroken.folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert set(records(unbroken.folder)[-1]) == {"step", "valid_loss", "valid_bleu", "valid_chrf"}


def test_tensorboards_file_holds_the_metrics(unbroken):
    (path,), events = (unbroken.folder / "tensorboard").iterdir(), []
    with path.open("rb") as file:
        while length := file.read(8):
            assert int.from_bytes(file.read(4), "little") == masked_crc32c(length)
            data = file.read(int.from_bytes(length, "little"))
            assert int.from_bytes(file.read(4), "little") == masked_crc32c(data)
            events.append(Event.FromString(data))
    version, restart, *lines = events
    assert (version.file_version, restart.step, restart.session_log.status) == ("brain.Event:2", 1, SessionLog.START)
    found = [{"step": x.step} | {value.tag: value.simple_value for value in x.summary.value} for x in lines]
    assert found == [pytest.approx(record) for record in records(unbroken.folder)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config["model"].update(width=64), "another model"),
        (lambda config: config["model"].update(layers=2), "layer_1"),
        (lambda config: config.update(format_version=99), "newer tfm"),
    ],
)
def test_a_folder_that_does_not_fit_its_config_never_gives_fresh_weights(finished, change, message):
    config = json.loads((finished / "config.json").read_text())
    change(config)
    (finished / "config.json").write_text(json.dumps(config))
    with pytest.raises(tfm.UserError, match=message):
        tfm.load(finished)


def test_a_damaged_checkpoint_is_an_error(finished):
    for path in finished.glob("checkpoints/*/state.safetensors"):
        path.write_bytes(b"")
    with pytest.raises(tfm.UserError, match="damaged"):
        tfm.load(finished)


@pytest.mark.slow
def test_a_save_that_fails_in_the_background_stops_the_run_and_the_same_command_goes_on(
    unbroken, tmp_path, monkeypatch
):
    save = safetensors.numpy.save_file

    def until_the_disk_is_full(arrays, path):
        if path.parent.name.startswith("8."):
            raise OSError(errno.ENOSPC, "No space left on device")
        save(arrays, path)

    with monkeypatch.context() as patch:
        patch.setattr(safetensors.numpy, "save_file", until_the_disk_is_full)
        with pytest.raises(tfm.UserError, match="cannot save .*8: No space left"):
            train(tmp_path)
    assert_same(train(tmp_path, profile=True).params, unbroken.params)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["14"]
    assert list((tmp_path / "tensorboard").rglob("*.xplane.pb"))


def test_the_counted_flops_are_those_of_the_compiled_products(tmp_path):
    job = job_for("translate", tmp_path, pairs=PAIRS, **OPTIONS | {"width": 256, "ffn_width": 1024, "dropout": 0.0})
    batch, params = next(evaluation_batches(job.task.train, 2, 1)), jax.eval_shape(job.task.init, jax.random.key(0))
    forward = jax.jit(job.task.module.apply).lower(params, batch.source, batch.target).cost_analysis()["flops"]
    assert 2 * job.task.row_flops == pytest.approx(3 * forward, rel=0.03)


WATCHED = """
import sys, threading
from tfm.cli.main import main

class Watcher:
    def find_spec(name, *_):
        if threading.current_thread() is not threading.main_thread():
            print("a thread imports", name)

sys.meta_path.insert(0, Watcher)
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["translator", "bert"])
def test_with_xlas_optimisations_a_run_learns_and_imports_neither_pytorch_nor_on_a_thread(tmp_path, kind):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/torch.py").write_text("print('PyTorch is imported')\nraise RuntimeError")
    (tmp_path / "a.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in PAIRS), encoding="utf-8")
    text = write_documents(tmp_path / "text", toy_documents(200))
    data = ["train", "--pairs", tmp_path / "a.tsv"] if kind == "translator" else ["pretrain", "bert", "--text", text]
    options = flags(SMALL | {"steps": 150, "learning_rate": 0.01, "batch_tokens": 384, "log_every": 10})
    path = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    (said,) = finish(
        start(["-c", WATCHED, *data, *options, "--out", tmp_path / "run"], 2, PYTHONPATH=path, XLA_FLAGS="")
    )
    assert not re.findall("a thread imports.*|PyTorch is imported", said)
    (_, first), *_, (_, last) = losses(tmp_path / "run")
    assert last < 0.6 * first


@pytest.mark.slow
def test_a_validation_that_runs_out_of_memory_loses_no_step(unbroken, tmp_path, monkeypatch, capsys):
    def exhaust(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    with monkeypatch.context() as patch:
        patch.setattr(TranslationTask, "validate", exhaust)
        with pytest.raises(tfm.UserError, match="validation ran out of memory .* step 10 is saved"):
            train(tmp_path, eval_every=10)
    assert_same(train(tmp_path, eval_every=10).params, unbroken.params)
    assert "resumed from step 10" in capsys.readouterr().err
