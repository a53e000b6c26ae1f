"""What a second command does with the run of the first: finished, diverged or damaged."""

import json
import os
import shutil
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tfm
from tests.stored.test_stored_runs import unpacked
from tests.toy import assert_same, job_for, records, settings, toy_pairs, write_settings
from tfm.training.reporting import Reporter


def distance(params, batch, seeds, power=2):
    ones = jnp.ones(len(batch))
    return {"loss": ((params["x"] - batch) ** power, ones), "sign": (ones * jnp.sign(params["x"]), ones)}


def constant(step, steps):
    return 1


def fit(out, loss=distance, first=0.0, valid=(1.0,), **options):
    """At the rate r, each step multiplies x's distance from 1 by 1 - 2r."""
    options = {"optimizer": optax.sgd, "schedule": constant, "learning_rate": 0.1, "log_every": 1} | options
    return float(tfm.fit(loss, {"x": first}, [1.0, 1.0], valid and list(valid), out=out, **options)["x"])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def kept(folder):
    return sorted(os.listdir(folder / "checkpoints"))


@pytest.fixture(autouse=True)
def _no_curves(monkeypatch):
    """They would take most of the time."""
    monkeypatch.setattr(Reporter, "_plot", lambda _: None)


@pytest.fixture(scope="module")
def _finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    fit(folder, steps=4)
    return folder


@pytest.fixture
def finished(_finished, tmp_path):
    return shutil.copytree(_finished, tmp_path / "run")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.2}, "--learning-rate 0.1, not 0.2"),
        ({"steps": 3}, "--steps 4, not --steps 3"),
        ({"eval_every": 1}, "--eval-every 1000, not 1"),
        ({"patience": 1}, "--patience none, not 1"),
        ({"loss": partial(distance, power=4)}, "another loss"),
        ({"first": 0.5}, "other first parameters"),
        ({"schedule": lambda step, steps: 1 / step}, "another schedule"),
        ({"schedule": "cosine"}, "--schedule linear, not cosine; another schedule"),
    ],
)
def test_a_finished_run_refuses_what_would_have_made_another_model(finished, change, message):
    before = contents(finished)
    with pytest.raises(tfm.UserError, match=f"is finished, at step 4, and was trained with {message}\\."):
        fit(finished, **{"steps": 4} | change)
    assert contents(finished) == before


@pytest.mark.parametrize(
    "options", [{}, {"epochs": 4}, {"keep": 3, "log_every": 2, "accumulate": 2}, {"schedule": lambda step, steps: 1.0}]
)
def test_a_finished_run_gives_its_model_to_a_call_that_would_have_made_it(finished, capsys, options):
    assert fit(finished, **options) == pytest.approx(1 - 0.8**4)
    assert capsys.readouterr().err == f"{finished} is already finished, at step 4; a larger budget extends it\n"


def test_a_loss_is_known_by_the_arrays_that_it_closes_over_even_under_jit(tmp_path):
    def towards(target):
        factors = np.float32([target, 1])
        return jax.jit(lambda params, batch, seeds: distance(params, batch * jnp.prod(factors), seeds))

    fit(tmp_path, towards(1), steps=1, valid=None)
    with pytest.raises(tfm.UserError, match="another loss"):
        fit(tmp_path, towards(2), steps=1, valid=None)


@pytest.mark.parametrize("kind", [np.array, list])
def test_one_changed_example_among_thousands_is_refused(tmp_path, kind):
    examples = kind(np.ones(5000, np.float32))
    tfm.fit(distance, {"x": 0.0}, examples, out=tmp_path, steps=1)
    examples[7] += 1
    with pytest.raises(tfm.UserError, match="was trained with different examples"):
        tfm.fit(distance, {"x": 0.0}, examples, out=tmp_path, steps=1)


def test_a_loss_that_other_libraries_trace_otherwise_is_taken_to_be_the_same(finished, capsys):
    first = settings(finished)
    first["origin"]["versions"]["flax"], first["digests"]["loss"] = "0.1", "other"
    write_settings(finished, first)
    assert fit(finished) == pytest.approx(1 - 0.8**4)
    assert "its loss is taken to be the same" in capsys.readouterr().err


def test_a_run_that_is_extended_says_what_has_changed_once(finished, capsys):
    options = {"steps": 6, "learning_rate": 0.5, "schedule": lambda step, steps: 0.5}
    assert fit(finished, **options) == pytest.approx(1 - 0.8**4 * 0.5**2)
    said = capsys.readouterr().err
    assert ("differs in its schedule" in said, "the run had --learning-rate 0.1, not 0.5" in said) == (True, True)
    fit(finished, **options | {"steps": 7})
    assert "warning" not in capsys.readouterr().err
    assert settings(finished)["changed_at"] == [4, 6]


def test_a_finished_fine_tuning_refuses_another_rate(command, tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked("made-by-8c0901f", tmp_path))
    arguments = ["finetune", "classify", "--model", "bert", "--train", "classes.tsv", "--out", "classify"]
    assert "is already finished" in command(*arguments)[2]
    status, _, said = command(*arguments, "--learning-rate", 0.5)
    assert (status, "was trained with --learning-rate 0.001, not 0.5." in said) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["attend", pytest.param("block", marks=pytest.mark.slowest)])
def test_a_finished_run_refuses_another_part_of_the_same_name(tmp_path, kind):
    def train(factor):
        class Scaled(tfm.Block):
            def cross_attention_sublayer(self, *arguments):
                return factor * super().cross_attention_sublayer(*arguments)

        part = {"attend": lambda q, *others: tfm.attend(factor * q, *others), "block": Scaled}[kind]
        sizes = {"width": 8, "layers": 1, "heads": 2, "vocab_size": 310, "max_length": 16, "optimizer": "adamw"}
        return tfm.train(pairs=toy_pairs(100), out=tmp_path, steps=1, **sizes, **{kind: part})

    assert_same(train(2).params, train(2).params)
    with pytest.raises(tfm.UserError, match=f"was trained with another {kind}"):
        train(3)


def test_a_resume_keeps_the_flags_that_read_its_data(tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked("made-by-8c0901f", tmp_path))
    origin = job_for("classify", "classify", model="bert", train="classes.tsv", steps=9).spec.origin
    assert origin.data["ignore_label"] == ["d"]
    first = settings("translator")
    first["origin"]["data"]["columns"] = [0, 1]
    write_settings("translator", first)
    origin = job_for("translate", "translator", pairs="pairs.tsv", steps=9).spec.origin
    assert origin.data == first["origin"]["data"] | {"pairs": [str(tmp_path / "pairs.tsv")]}


@pytest.mark.parametrize(("rate", "best"), [(0.1, 4), (1.1, 1)])
def test_of_equal_scores_the_lower_loss_wins_across_a_resume_too(tmp_path, rate, best):
    options = {"first": 0.9, "learning_rate": rate, "eval_every": 1, "best_metric": "sign"}
    fit(tmp_path, steps=2, **options)
    assert fit(tmp_path, steps=4, **options) == pytest.approx(1 - 0.1 * (1 - 2 * rate) ** best)
    assert {line["valid_sign"] for line in records(tmp_path) if "valid_sign" in line} == {1}


@pytest.mark.parametrize(
    ("sound_steps", "eval_every", "valid", "back"),
    [(2, 2, [1.0], 2), (0, 2, [1.0], 0), (2, 99, [1.0], 0), (2, 2, None, 0)],
)
def test_a_run_that_has_diverged_goes_back_to_sound_weights(tmp_path, capsys, sound_steps, eval_every, valid, back):
    options = {"steps": 20, "eval_every": eval_every, "checkpoint_every": 1, "valid": valid}
    with pytest.raises(tfm.UserError, match=f"not finite.* goes back to {'step 2' if back else 'the first weights'}"):
        fit(tmp_path, schedule=lambda step, steps: 1 if step <= sound_steps else 1e5, **options)
    options |= {"learning_rate": 0.05, "checkpoint_every": 20, "eval_every": 20}
    assert fit(tmp_path, **options) == pytest.approx(1 - 0.8**back * 0.9 ** (20 - back))
    assert [line["step"] for line in records(tmp_path) if "loss" in line] == list(range(1, 21))
    assert any(name.endswith(".diverged") for name in kept(tmp_path))
    fit(tmp_path, **options | {"steps": 21, "learning_rate": 0.01})
    assert "resumed from step 20" in capsys.readouterr().err


def test_a_run_goes_back_to_the_model_that_it_started_from_only_if_that_is_given(command, tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked("made-by-8c0901f", tmp_path))
    first = settings("translator")
    write_settings("translator", first | {"diverged": True, "inputs": first["inputs"] | {"--init": "any"}})
    monkeypatch.setattr("tfm.training.progress.Progress.sound_step", 0)
    status, _, said = command("train", "--pairs", "pairs.tsv", "--out", "translator", "--learning-rate", 1e-5)
    assert (status, "give its --init again" in said, kept(tmp_path / "translator")) == (1, True, ["2"])


def test_when_the_best_checkpoint_is_damaged_the_best_that_is_left_takes_its_place(tmp_path, capsys):
    def fit_to(steps, last_rate):
        rates = {1: 0.25, 2: 1.25, 3: 1.1, 4: last_rate}  # so the distances are 0.5, 0.75 and 0.9
        return fit(tmp_path, steps=steps, learning_rate=1, schedule=lambda step, _: rates[step], eval_every=1, keep=3)

    assert (fit_to(4, 0.5), kept(tmp_path)) == (pytest.approx(1), ["2", "3", "4"])
    (tmp_path / "checkpoints/4/checksums.json").write_text(json.dumps({}))
    assert fit_to(4, 1.1) == pytest.approx(1.75)
    assert ("was at step 2" in capsys.readouterr().err, kept(tmp_path)) == (True, ["2", "3", "4", "4.damaged"])
