import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tfm
from tests.toy import assert_close, random_model
from tfm import Tokens
from tfm.decoding.cache import empty_cache, following
from tfm.kernels.choice import CPU
from tfm.kernels.cpu_attention import cpu_attend

SOURCES = [[4, 5, 6, 3], [7, 3], [8, 9, 10, 11, 3], [12, 3]]
TARGETS = [[2, 13, 14], [2, 15, 16, 17, 18], [2, 19], [2, 20, 21]]
SOURCE, TARGET = Tokens.pad(SOURCES), Tokens.pad(TARGETS)


@pytest.fixture(scope="module", params=["sinusoidal-post", "learned-pre", "rope-pre", "alibi-post"])
def variant(request):
    positions, norm = request.param.split("-")
    modern = {"activation": "swiglu", "norm_kind": "rms", "biases": False} if positions == "rope" else {}
    model, params = random_model(positions=positions, norm=norm, **modern)
    return model, params, jax.jit(model.apply)


def test_no_future_token_leaks(variant):
    _, params, apply = variant
    changed = TARGET._replace(ids=TARGET.ids.copy())
    changed.ids[1, 3] = 5
    before, after = np.asarray(apply(params, SOURCE, TARGET)[1]), np.asarray(apply(params, SOURCE, changed)[1])
    np.testing.assert_array_equal(before[:3], after[:3])
    assert np.abs(before[3:] - after[3:]).max(axis=1).min() > 1e-3


def test_word_order_matters(variant):
    _, params, apply = variant
    swapped = Tokens.pad([[5, 4, 6, 3], *SOURCES[1:]])
    assert np.abs(apply(params, SOURCE, TARGET)[0] - apply(params, swapped, TARGET)[0]).max() > 1e-3


def test_packed_equals_unpacked(variant):
    _, params, apply = variant
    source, target = Tokens.pack([SOURCES], 15), Tokens.pack([TARGETS], 14)
    packed, padded = np.asarray(apply(params, source, target)), np.asarray(apply(params, SOURCE, TARGET))
    assert_close(packed[target.segment_ids > 0], padded[TARGET.segment_ids > 0])


def test_cached_equals_uncached(variant):
    model, params, apply = variant
    memory = jax.jit(lambda: model.apply(params, SOURCE, method="encode"))()
    expected = np.asarray(apply(params, SOURCE, TARGET))
    step = jax.jit(lambda *arguments: model.apply(params, *following(*arguments), memory, method="read"))
    cache = empty_cache(model.config, model.config.layers, 4, 7, model.dtype)
    for position in range(5):
        logits, cache = step(cache, TARGET.ids[:, position, None], position)
        valid = TARGET.segment_ids[:, position] > 0
        assert_close(np.asarray(logits)[valid, 0], expected[valid, position])


@pytest.mark.slow
def test_a_users_jit_grad_vmap_and_pmap_work():
    model, params = random_model(layers=1)

    def loss(params, source, target):
        return jnp.sum(model.apply(params, source, target) ** 2 * (target.segment_ids > 0)[..., None])

    whole = jax.jit(jax.grad(loss))(params, SOURCE, TARGET)
    halves = jax.tree.map(lambda x: x.reshape(2, 2, -1), (SOURCE, TARGET))
    for mapped in (jax.jit(jax.vmap(jax.grad(loss), (None, 0, 0))), jax.pmap(jax.grad(loss), in_axes=(None, 0, 0))):
        assert_close(jax.tree.map(lambda x: np.asarray(x).sum(0), mapped(params, *halves)), whole)

    direction = jax.tree.map(np.sign, whole)
    ahead, behind = (jax.tree.map(lambda p, d, h=h: p + h * d, params, direction) for h in (1e-5, -1e-5))
    slope = (jax.jit(loss)(ahead, SOURCE, TARGET) - jax.jit(loss)(behind, SOURCE, TARGET)) / 2e-5
    assert slope == pytest.approx(sum(np.abs(leaf).sum() for leaf in jax.tree.leaves(whole)), rel=0.02)


def test_rows_of_sources_and_targets_must_pair_up():
    model, params = random_model(layers=1)
    with pytest.raises(tfm.UserError, match="2 rows of sources and 4 of targets"):
        jax.eval_shape(model.apply, params, Tokens.pad(SOURCES[:2]), TARGET)


def test_weights_and_states_come_only_when_asked_for():
    model, params = random_model()
    logits, extras = jax.jit(lambda: model.apply(params, SOURCE, TARGET, mutable="intermediates"))()
    decoder = extras["intermediates"]["decoder"]
    assert len(decoder["states"]) == 3
    assert_close(decoder["states"][-1] @ params["params"]["embedding"]["table"].T, logits)
    (cross,), (own,) = (decoder["layer_1"][name]["weights"] for name in ("cross_attention", "self_attention"))
    assert_close(cross[1, :, :, :2].sum(-1), np.ones((2, 5)))
    np.testing.assert_array_equal(np.asarray(own[1]) > 0, np.tril(np.ones((2, 5, 5))))
    assert str(jax.make_jaxpr(model.apply)(params, SOURCE, TARGET)).count(" exp ") == 6  # one softmax a sublayer


def test_seeds_turn_dropout_on():
    model, params = random_model(layers=1)
    apply = jax.jit(model.apply)
    first, again, other = (apply(params, SOURCE, TARGET, np.arange(4, dtype=np.uint32) + n) for n in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 0.1


@pytest.mark.parametrize(
    ("tokens", "message"),
    [(Tokens.pad([[23]]), "token id 23"), (Tokens.pad([[-1]]), "token id -1"), (Tokens.pad([[1] * 17]), "position 16")],
)
def test_an_index_past_its_table_is_an_error_and_never_a_neighbours_row(tokens, message):
    model, params = random_model(layers=1, positions="rope")
    with pytest.raises(tfm.UserError, match=message):
        model.apply(params, tokens, Tokens.pad([[2]]))
    assert np.isnan(jax.jit(model.apply)(params, tokens, Tokens.pad([[2]]))).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("attend", [tfm.attend, cpu_attend])
def test_rows_of_padding_give_a_finite_loss_and_gradients(dtype, attend):
    model, params = random_model(dtype, layers=1)
    source, target = Tokens.pad([[], SOURCES[2]]), Tokens.pad([[], TARGETS[0]], 4)

    @jax.jit
    @jax.value_and_grad
    def loss(params, weights):
        bound = model.clone(operations=CPU.using({tfm.attend: attend})).bind(params)
        states = bound.decode(target, bound.encode(source))
        return bound.embedding.loss(states, target.ids, weights, 0.1)

    for weights in (target.segment_ids, 0 * target.segment_ids):
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(loss(params, np.float32(weights))))


@pytest.mark.parametrize(("preset", "least", "most"), [("tiny", 1, 3), ("base", 62, 66), ("big", 211, 216)])
def test_presets_have_their_millions_of_parameters(preset, least, most):
    shapes = jax.eval_shape(tfm.Seq2Seq(tfm.Seq2SeqConfig.preset(preset)).init, jax.random.key(0), SOURCE, TARGET)
    assert least < sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes)) / 1e6 <= most
