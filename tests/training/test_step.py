import dataclasses

import jax
import numpy as np
import pytest

from tests.toy import QUICK, assert_close, job_for, toy_pairs
from tfm.data.datasets.batches import EMPTY_ROW
from tfm.runtime.target import ROWS, Target
from tfm.training import sharding
from tfm.training.step import Stepper


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    data = {"pairs": toy_pairs(200), "valid_pairs": toy_pairs(33, 1)}
    return job_for("translate", tmp_path_factory.mktemp("run"), **data, **QUICK | {"valid_size": 99})


def stepper(job, **options):
    return Stepper(job.task, dataclasses.replace(job.spec.training, **options), Target.everywhere())


@pytest.mark.slow
def test_very_unequal_micro_batches_on_two_devices_equal_one_batch_on_one(job):
    batch = job.task.train.batch(np.array([0, 1, 2, *[EMPTY_ROW] * 2, 3, 4, EMPTY_ROW]), np.arange(8, dtype=np.uint32))
    for tokens in (batch.source, batch.target):
        tokens.segment_ids[1::2] *= tokens.segment_ids[1::2] == 1
    params = jax.device_get(stepper(job).new_state()["params"])
    whole = jax.vmap(stepper(job).gradients, (None, 0), None, ROWS)
    loss, gradients = jax.jit(whole)(params, jax.tree.map(lambda x: x[None], batch))
    split = jax.pmap(stepper(job, accumulate=2).gradients, ROWS, in_axes=(None, 0), out_axes=None)
    split_loss, split_gradients = split(params, jax.tree.map(lambda x: x.reshape(2, 4, *x.shape[1:]), batch))
    assert_close(split_loss, loss)
    assert_close(split_gradients, gradients)


def test_the_validation_loss_is_the_mean_over_tokens_at_any_batch_size(job):
    params, valid = stepper(job).new_state()["params"], job.task.valid
    batch = valid.batch(np.arange(len(valid)), np.zeros(len(valid), np.uint32))
    log_probs = jax.nn.log_softmax(jax.jit(job.task.module.apply)(params, batch.source, batch.target))
    expected = -np.take_along_axis(log_probs, batch.labels[..., None], 2)[batch.target.segment_ids > 0].mean()
    for rows in (1, 3):
        means = stepper(job).evaluator.means(params, valid, rows)
        assert means["loss"] == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.slow
def test_a_step_donates_its_state_and_averages_the_weights(job):
    averaging = stepper(job, average=0.01)
    batch = job.task.train.batch(np.arange(8), np.arange(8, dtype=np.uint32))
    state = averaging.new_state()
    for _ in range(2):
        old, before = state, jax.tree.map(lambda x: np.array(x.copy()), state["params"])
        state, _ = averaging.update(old, batch, np.float32(0.1))
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(old["params"]))
    assert_close(state["average"], jax.tree.map(lambda a, b: 0.01 * a + 0.99 * b, before, state["params"]))


@pytest.mark.slow
def test_cores_that_share_an_update_make_the_one_that_each_would(job, monkeypatch):
    batch, states = job.task.train.batch(np.arange(8), np.arange(8, dtype=np.uint32)), []
    for fewest in (2000, np.inf):
        monkeypatch.setattr(sharding.SharedUpdate, "min_sharded_size", fewest)
        some = stepper(job, epsilon=1e-3)  # so that rounding in a gradient near 0 is not blown up
        state, _ = some.update(some.new_state(), batch, 0.1)
        assert state["params"]["params"]["embedding"]["table"].is_fully_replicated == (fewest > 2000)
        states.append(some.layout.to_host(state))
    assert_close(*states)
