import jax
import numpy as np
import optax
import pytest

from tests.toy import assert_close, random_model
from tfm.runtime.target import Target
from tfm.tasks.translate.presets import PRESETS
from tfm.training.config import TrainingConfig
from tfm.training.muon import muon
from tfm.training.optimizers import learning_rate, make_optimizer


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_weight_decay_leaves_biases_and_norm_scales(name):
    _, params = random_model(layers=1)
    optimizer = make_optimizer(TrainingConfig(steps=1, optimizer=name, weight_decay=0.5))
    direction, _ = jax.jit(lambda p: optimizer.update(jax.tree.map(np.zeros_like, params), optimizer.init(p), p))(
        params
    )
    for (path, moved), value in zip(jax.tree.leaves_with_path(direction), jax.tree.leaves(params), strict=True):
        np.testing.assert_allclose(moved, 0 * value if path[-1].key in ("bias", "scale") else 0.5 * value)


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_muon_moves_a_kernel_along_its_orthogonalised_gradient_and_the_rest_as_adam(shape):
    gradient = np.float32(np.random.default_rng(0).normal(size=shape) * np.linspace(0.2, 2, shape[1]))
    gradients = {"kernel": gradient, "table": gradient}
    optimizer = make_optimizer(TrainingConfig(steps=1, optimizer="muon"))
    direction, _ = jax.jit(optimizer.update)(gradients, optimizer.init(gradients), gradients)
    u, _, vt = np.linalg.svd(gradient, full_matrices=False)
    np.testing.assert_allclose(u.T @ direction["kernel"] @ vt.T / (0.2 * 32**0.5), np.eye(8), atol=0.35)
    np.testing.assert_allclose(direction["table"], np.sign(gradient), atol=1e-3)


@pytest.mark.parametrize("shared", [False, True])
def test_muon_gives_optaxs_updates_whether_or_not_the_devices_share_its_work(shared):
    rng = np.random.default_rng(0)
    shapes = [(8, 8), (8, 32), (32, 8), (8, 32), (8, 8), (3, 8), (8, 8)]
    ours = muon(0.95, Target.here().mesh if shared else None)
    theirs = optax.contrib.muon(learning_rate=1.0, consistent_rms=0.2)
    params = [np.zeros(shape, np.float32) for shape in shapes]
    our_state, their_state = ours.init(params), theirs.init(params)
    our_update, their_update = jax.jit(ours.update), jax.jit(theirs.update)
    for _ in range(2):
        gradients = [rng.standard_normal(shape, np.float32) for shape in shapes]
        direction, our_state = our_update(gradients, our_state, params)
        update, their_state = their_update(gradients, their_state, params)
        assert_close(direction, optax.tree.scale(-1, update), 1e-4)


@pytest.mark.parametrize("step", [1, 2000, 4000, 100_000])
def test_base_has_the_papers_schedule(step):
    expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
    assert learning_rate(PRESETS["base"].training, step, 100_000) == pytest.approx(expected)


def test_the_linear_schedule_rises_holds_and_falls():
    config = TrainingConfig(steps=1, learning_rate=2.0, warmup_steps=100, decay_fraction=0.5)
    rates = [learning_rate(config, step, 1000) for step in (50, 100, 500, 750, 1000)]
    assert rates == pytest.approx([1, 2, 2, 1, 0], abs=0.005)
    assert learning_rate(config, 10, 40) == 2  # a short run shortens the warm-up


def test_adamw_with_clipping_equals_optaxs():
    ours = make_optimizer(TrainingConfig(steps=1, clip_norm=2.0))
    theirs = optax.chain(optax.clip_by_global_norm(2.0), optax.scale_by_adam(0.9, 0.98, 1e-9))
    params, found = {"a": np.ones(3, "f"), "b": np.ones(2, "f")}, []
    for optimizer in (ours, theirs):
        state = optimizer.init(params)
        for size in (0, 0.1, 5):
            direction, state = optimizer.update({"a": size * params["a"], "b": np.float32([0, size])}, state, params)
        found.append(direction)
    assert_close(*found)
