"""`tfm.fit`, against a loop that is written by hand."""

import collections
import json
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tfm
from tests.toy import assert_close, assert_same, records
from tests.training.processes import finish, free_port, start

RNG = np.random.default_rng(0)
X = RNG.normal(size=(21, 4))
EXAMPLES = [{"x": x, "y": np.sin(x.sum()), "weight": n % 3 / 100} for n, x in enumerate(X)]
PARAMS = {"layer_0": {"w": np.float32(RNG.normal(size=(4, 8)))}, "out": np.float32(RNG.normal(size=8))}
PLAIN = {"batch_size": 21, "steps": 12, "learning_rate": 0.02, "log_every": 1, "schedule": lambda step, steps: 1 / step}


def loss(params, batch, seeds):
    errors = jnp.tanh(batch["x"] @ params["layer_0"]["w"]) @ params["out"] - batch["y"]
    ones = jnp.ones(len(errors))
    return {
        "loss": (batch["weight"] * errors**2, batch["weight"]),
        "size_loss": (ones * sum(jnp.sum(x**2) for x in jax.tree.leaves(params)) / 100, ones),
        "error": (jnp.abs(errors), ones),
    }


def by_hand(make_optimizer):
    batch = jax.tree.map(lambda *xs: np.array(xs), *EXAMPLES)
    optimizer = make_optimizer(lambda count: 0.02 / (count + 1))

    def objective(params):
        return sum(x.sum() / w.sum() for name, (x, w) in loss(params, batch, None).items() if name != "error")

    @jax.jit
    def step(params, state):
        value, gradients = jax.value_and_grad(objective)(params)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, value

    params, state, losses = PARAMS, optimizer.init(PARAMS), []
    for _ in range(12):
        params, state, value = step(params, state)
        losses.append(float(value))
    return params, losses


def losses_in(folder):
    return [record["loss"] for record in records(folder) if "loss" in record]


def noisy_adafactor(rate):
    return optax.chain(optax.add_noise(1e-3, 1, jax.random.key(0)), optax.adafactor(rate))


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (optax.lion, {"accumulate": 4}),
        (optax.sgd, {"fsdp": True}),
        pytest.param(optax.inject_hyperparams(optax.adam), {"pmap": True}, marks=pytest.mark.slow),
        pytest.param(noisy_adafactor, {}, marks=pytest.mark.slow),
    ],
)
def test_it_takes_the_steps_of_a_loop_written_by_hand(tmp_path, optimizer, options):
    found = tfm.fit(loss, PARAMS, EXAMPLES, out=tmp_path, optimizer=optimizer, **PLAIN, **options)
    params, losses = by_hand(optimizer)
    assert_close(losses_in(tmp_path), losses, 1e-5)
    assert_close(found, params, 1e-5)


@pytest.mark.slow
def test_it_does_so_across_a_kill_from_one_device_to_four(tmp_path):
    program = f"""
import os, sys, time, jax, optax, tfm
from tests.tasks.fit.test_own_loss import EXAMPLES, PARAMS, PLAIN, loss
jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
def kill(metrics):
    while metrics["step"] == 7 and sys.argv[1] == "1":
        time.sleep(0.1)
        if os.path.exists("{tmp_path}/checkpoints/5"):
            os.kill(os.getpid(), 9)
tfm.fit(loss, PARAMS, EXAMPLES, out="{tmp_path}", optimizer=optax.adam, checkpoint_every=5, callbacks=[kill], **PLAIN)
"""
    root = Path(__file__).parents[3]
    first, second = (
        subprocess.run([sys.executable, "-c", program, n], cwd=root, capture_output=True, text=True) for n in "14"
    )
    assert (first.returncode, second.returncode) == (-signal.SIGKILL, 0), second.stderr
    assert "4 devices" in second.stderr
    assert "resumed from step 5" in second.stderr
    assert_close(losses_in(tmp_path), by_hand(optax.adam)[1], 1e-5)


@pytest.mark.slow
@pytest.mark.slowest
def test_it_does_so_on_two_hosts_which_a_callback_stops_together(tmp_path):
    program = f"""
import sys, optax, tfm
from tests.tasks.fit.test_own_loss import EXAMPLES, PARAMS, PLAIN, loss
hosts = dict(coordinator="127.0.0.1:{free_port()}", processes=2, process_id=int(sys.argv[1]))
stop = [lambda metrics: metrics["step"] == 7]
params = tfm.fit(loss, PARAMS, EXAMPLES, out="{tmp_path}", optimizer=optax.adam, callbacks=stop, **PLAIN, **hosts)
print("ended at", params["out"][0])
"""
    pair = [start(["-c", program, n], 2, PYTHONPATH=str(Path(__file__).parents[3])) for n in "01"]
    first, second = (said.partition("ended at")[2].split()[0] for said in finish(*pair))
    assert first == second
    assert_close(losses_in(tmp_path), by_hand(optax.adam)[1][:7], 1e-5)


def noisy(params, batch, seeds):
    if seeds is not None:
        batch = batch | {"x": batch["x"] + (seeds % 100 / 100)[:, None]}
    return loss(params, batch, seeds)


@pytest.mark.slow
def test_a_callback_gets_each_line_and_stops_a_run_that_then_resumes_exactly(tmp_path):
    options, seen = {"batch_size": 8, "steps": 9, "log_every": 2, "optimizer": optax.lion}, []
    whole = tfm.fit(noisy, PARAMS, EXAMPLES, EXAMPLES[:5], checkpoint="latest", **options)
    callbacks = [lambda metrics: metrics["step"] == 4, seen.append]
    tfm.fit(noisy, PARAMS, EXAMPLES, EXAMPLES[:5], out=tmp_path, callbacks=callbacks, **options)
    assert seen == records(tmp_path)
    assert [(line["step"], "valid_error" in line, "error" in line) for line in seen] == [
        (2, False, True),
        (4, False, True),
        (4, True, False),
    ]
    assert_same(tfm.fit(noisy, PARAMS, EXAMPLES, EXAMPLES[:5], out=tmp_path, checkpoint=9, **options), whole)


def test_a_run_never_resumes_with_another_optimizer_or_without_its_schedule(tmp_path, capsys):
    def fit(loss=loss, **options):
        return tfm.fit(loss, PARAMS, EXAMPLES, out=tmp_path, **PLAIN | {"steps": 3} | options)

    fit(optimizer=lambda rate: optax.sgd(rate, 0.9), steps=2)
    for other in None, "adamw", optax.lion, lambda rate: optax.sgd(rate, 0.8):
        with pytest.raises(tfm.UserError, match="was trained with optimizer=<lambda>"):
            fit(optimizer=other)
    with pytest.raises(tfm.UserError, match="was trained with schedule=<lambda>"):
        fit(optimizer=lambda rate: optax.sgd(rate, 0.9), schedule=None)
    fit(noisy, optimizer=lambda rate: optax.sgd(rate, 0.9))
    assert "differs in its loss" in capsys.readouterr().err
    assert len(losses_in(tmp_path)) == 3


def test_patience_ends_a_run_and_keep_holds_its_last_checkpoints(tmp_path, capsys):
    options = {"steps": 50, "eval_every": 2, "patience": 3, "keep": 2, "optimizer": lambda rate: optax.sgd(-rate)}
    best = tfm.fit(loss, PARAMS, EXAMPLES, EXAMPLES, out=tmp_path, **options)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["2", "6", "8"]
    assert_same(tfm.fit(loss, PARAMS, EXAMPLES, EXAMPLES, out=tmp_path, checkpoint=2, **options), best)
    assert "a larger --patience extends it" in capsys.readouterr().err
    with pytest.raises(tfm.UserError, match="no checkpoint of step 4, only of 2, 6, 8"):
        tfm.fit(loss, PARAMS, EXAMPLES, EXAMPLES, out=tmp_path, checkpoint=4, **options)


def test_a_minus_makes_the_lowest_the_best_and_a_resume_keeps_its_batch(tmp_path, capsys):
    def distance(params, batch, seeds):
        return {"loss": ((params[0] - batch) ** 2, batch), "error": (jnp.abs(params[0] - batch), batch)}

    options = {"out": tmp_path, "eval_every": 2, "best_metric": "-error", "optimizer": "muon", "learning_rate": 0.1}
    tfm.fit(distance, [0.0, 3], [1.0] * 9, [1.0], steps=4, batch_size=8, **options)
    tfm.fit(distance, [0.0, 3], [1.0] * 9, [1.0], steps=6, **options)
    said = capsys.readouterr().err
    assert "was at step 6" in said
    assert said.count("global batch: 8 examples") == said.count("only floats are trained, which leaves out 1") == 2


def test_a_users_exception_shows_their_traceback_and_leaves_the_checkpoint_whole(tmp_path):
    def failing_callback(metrics):
        return 1 / (metrics["step"] - 7) > 9

    def failing_loss(params, batch, seeds):
        return batch["z"]

    options = PLAIN | {"out": tmp_path, "optimizer": optax.adam, "checkpoint_every": 5}
    with pytest.raises(ZeroDivisionError) as in_callback:
        tfm.fit(loss, PARAMS, EXAMPLES, callbacks=[failing_callback], **options)
    with pytest.raises(KeyError) as in_loss:
        tfm.fit(failing_loss, PARAMS, EXAMPLES, **options)
    assert [traceback.extract_tb(x.tb)[-1].name for x in (in_callback, in_loss)] == ["failing_callback", "failing_loss"]
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["5"]
    assert_close(tfm.fit(loss, PARAMS, EXAMPLES, **options), by_hand(optax.adam)[0])


@flax.struct.dataclass
class Boxed:
    value: object


@pytest.mark.parametrize("key", ["a", "a/b.c"])
def test_parameters_may_be_any_pytree_and_only_the_trainable_floats_move(key):
    pair = collections.namedtuple("Pair", "a b")
    params = {key: [pair(1.0, np.arange(3))], "d": Boxed({1: jnp.ones(2, jnp.bfloat16), 2: np.float64(0.1)})}

    def total(params, batch, seeds):
        return {"loss": (batch * sum(jnp.sum(x) for x in jax.tree.leaves(params)), batch)}

    options = {"optimizer": optax.sgd, "learning_rate": 0.25, "schedule": lambda step, steps: 1, "average": 0.01}
    found = tfm.fit(total, params, [1.0, 1.0], steps=1, trainable="^a/|value/1$", **options)
    assert_same(found, {key: [pair(0.75, np.arange(3))], "d": Boxed({1: np.full(2, 0.75), 2: np.float32(0.1)})})
    assert found["d"].value[1].dtype == jnp.bfloat16


def giving(result):
    return {"loss": lambda params, batch, seeds: result(batch["y"] * params["out"][0])}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (giving(lambda x: x.mean()), r"gave 'shape \(\)'.*\{'loss': \(sums, weights\)\}.*\(batch,\)"),
        (giving(lambda x: {"loss": (x[:, None], x)}), r"shape \(7, 1\).*\(7,\) here"),
        (giving(lambda x: {"loss": (x, x > 0)}), "weights of loss depend on the parameters"),
        (giving(lambda x: {"error": (x, x)}), "only names that end in 'loss'"),
        (giving(lambda x: {"loss": (x, x), "step": (x, x)}), "the name 'step'"),
        ({"examples": {"x": X}}, "one example for each index"),
        ({"examples": [*EXAMPLES, EXAMPLES[0] | {"x": [1.0]}]}, r"examples\[21\] is .*float64\[1\]"),
        ({"examples": [{"x": "text"}]}, "give only numbers"),
        ({"optimizer": optax.adam(0.1)}, "a function from a learning rate"),
        ({"optimizer": optax.adam, "weight_decay": 0.1}, "for the stock optimizers"),
        ({"schedule": optax.constant_schedule(1)}, "lambda step, steps"),
        ({"callbacks": print}, "a list of functions"),
        ({"trainable": "adapter"}, "such as layer_0/w, out"),
        ({"trainable": "("}, "regular expression"),
        ({"examples": (X, X[:, 0])}, "one example for each index"),
        ({"optimizer": lambda rate: optax.adam(optax.warmup_cosine_decay_schedule(0, rate, 2, 9))}, "give schedule="),
        ({"schedule": PLAIN["schedule"], "warmup_steps": 2}, "for the stock schedules"),
        ({"patience": 2}, "give valid"),
        ({"batch_tokens": 2}, "takes batch_size"),
    ],
)
def test_a_mistake_gets_a_message_that_shows_the_right_way(changes, message):
    with pytest.raises(tfm.UserError, match=message):
        tfm.fit(**{"loss": loss, "params": PARAMS, "examples": EXAMPLES} | changes)


def test_its_folder_is_a_run_and_no_model(tmp_path):
    tfm.fit(loss, PARAMS, EXAMPLES, out=tmp_path, steps=8, schedule="cosine", log_every=1, learning_rate=1)
    rates = [record["learning_rate"] for record in records(tmp_path)]
    assert rates == pytest.approx([0.5, 1, *(0.5 + np.cos(np.pi * np.arange(1, 7) / 7) / 2)])
    assert json.loads((tmp_path / "config.json").read_text())["origin"]["versions"]["jax"] == jax.__version__
    with pytest.raises(tfm.UserError, match="the parameters of tfm.fit"):
        tfm.load(tmp_path)
