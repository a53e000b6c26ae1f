import jax
import numpy as np
import pytest

import tfm
from tests.toy import assert_close, random_params
from tfm.data.tokenizers.lexicon import CharacterEncoder
from tfm.decoding.cache import empty_cache, following
from tfm.kernels.choice import CPU
from tfm.layers.lstm import Lstm
from tfm.layers.operations import PLAIN
from tfm.models.elmo import Elmo, ElmoConfig, Filters
from tfm.models.word_vectors import cbow_loss, glove_loss, skip_gram_loss

SPELLER = CharacterEncoder([], False, False)


@pytest.mark.parametrize(
    ("positions", "window"),
    [("learned", None), ("rope", None), ("alibi", None), ("relative", 1), ("disentangled", None)],
)
def test_gpt_cached_equals_uncached_and_sees_neither_ahead_nor_its_neighbour(positions, window):
    sizes = {"vocab_size": 23, "width": 16, "layers": 2, "heads": 2, "ffn_width": 24}
    model = tfm.Gpt(tfm.GptConfig(positions=positions, local_window=window, **sizes))
    params, ids = random_params(model.init_body), np.array([[5, 6, 7, 8, 9, 10]])

    def cached(gpt):
        first, cache = gpt.read(*following(empty_cache(gpt.config, 2, 1, 8, gpt.dtype), ids[:, :3], 0))
        return jax.numpy.hstack([first, gpt.read(*following(cache, ids[:, 3:4], 3))[0]])

    packed = jax.jit(model.apply)(params, tfm.Tokens.pack([[[1, 2], ids[0]]], 9))
    assert_close(jax.jit(lambda p: model.apply(p, method=cached))(params), packed[:, 2:6])


@pytest.fixture(scope="module")
def elmo():
    """The last layer's forward and backward states, for sentences packed in one row."""
    model = Elmo(ElmoConfig(vocab_size=5, width=8, cells=6, filters=8))
    params, apply = random_params(model.init_body), jax.jit(model.apply)

    def run(*sentences):
        tokens = tfm.Tokens.pack([[SPELLER.add_special_tokens(SPELLER.encode(text)).ids for text in sentences]], 16)
        return np.split(np.asarray(apply(params, tokens)[-1][0]), 2, axis=-1)

    return run


def test_neither_direction_of_elmo_sees_the_word_that_it_predicts(elmo):
    pairs = zip(elmo("a b oak d e"), elmo("a b elm d e"), strict=True)
    forward, backward = ((one != other).any(axis=-1)[:7].tolist() for one, other in pairs)
    # The word stands at place 3: the forward state at 2 predicts it, and the backward state at 4.
    assert (forward, backward) == ([False] * 3 + [True] * 4, [True] * 4 + [False] * 3)


def test_elmos_state_never_crosses_between_packed_sentences(elmo):
    for packed, alone in zip(elmo("x y", "a b c", "z"), elmo("a b c"), strict=True):
        assert_close(packed[4:9], alone[:5])


def test_the_lstm_equals_its_equations():
    x, lstm = np.random.default_rng(0).normal(size=(1, 5, 3)), Lstm(4)
    params = random_params(lambda key: lstm.init(key, x, np.ones((1, 5), int)))
    p, cell, state, wanted = params["params"], np.zeros(4), np.zeros(3), []
    for word in x[0]:
        i, f, o, g = np.split(word @ p["input"]["kernel"] + p["input"]["bias"] + state @ p["recurrent"]["kernel"], 4)
        cell = cell / (1 + np.exp(-f - 1)) + np.tanh(g) / (1 + np.exp(-i))
        wanted.append(state := np.tanh(cell) / (1 + np.exp(-o)) @ p["projection"]["kernel"])
    assert_close(lstm.apply(params, x, np.ones((1, 5), int))[0], np.array(wanted))


def test_the_word_vector_losses_equal_their_formulas():
    rng = np.random.default_rng(0)
    (words, contexts), noise, near = (
        rng.normal(size=(2, 6, 4)),
        rng.normal(size=(3, 4)),
        rng.random((6, 6)) < 0.4,
    )
    near[2] = False

    def pair(x, context):
        return np.logaddexp(0, -x @ context) + 5 * np.logaddexp(0, noise @ x).mean()

    inputs = words[None], contexts[None], noise[None], near[None], 5
    assert_close(skip_gram_loss(*inputs), sum(pair(words[i], contexts[j]) for i, j in np.argwhere(near)))
    assert_close(cbow_loss(*inputs), sum(pair(words[n].mean(0), contexts[i]) for i, n in enumerate(near) if n.any()))
    counts = np.array([0.1, 1, 7, 10, 500, 0])
    terms = [
        min(1, (x / 10) ** 0.75) * (w[:3] @ c[:3] + w[3] + c[3] - np.log(x)) ** 2
        for w, c, x in zip(words, contexts, counts[:5], strict=False)
    ]
    assert_close(glove_loss(words, contexts, counts, 10), sum(terms))


@pytest.mark.parametrize("operations", [PLAIN, CPU], ids=["plain", "fast"])
def test_character_filters_equal_a_convolution_and_its_maximum(operations):
    rng, filters = np.random.default_rng(0), Filters(3, 5, operations)
    characters, table = rng.integers(256, size=(4, 9)), rng.normal(size=(256, 16)).astype("f")
    params = random_params(lambda key: filters.init(key, characters, table))

    def plain(params, table):
        windows = jax.numpy.concatenate([table[characters[:, n : n + 7]] for n in range(3)], axis=-1)
        return (windows @ params["params"]["kernel"]).max(axis=1) + params["params"]["bias"]

    def with_gradients(function):
        return jax.jit(jax.value_and_grad(lambda *x: jax.numpy.sin(function(*x)).sum(), (0, 1)))(params, table)

    assert_close(with_gradients(lambda params, table: filters.apply(params, characters, table)), with_gradients(plain))
