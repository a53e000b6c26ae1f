import jax
import numpy as np
import pytest

import tfm
from tests.toy import assert_close
from tfm.data.datasets.counted_vectors import vectors_of
from tfm.models.bert import init_bert
from tfm.tasks.masked_lm.head_start import with_head_start


def cycling_text(classes, size, count=20_000):
    """Token n is of class n % classes, and the classes follow each other in turn. Tokens from `size` on never occur."""
    return (np.arange(count) % classes + classes * np.random.default_rng(0).integers(size // classes, size=count))[None]


def test_tokens_that_keep_the_same_company_get_like_vectors():
    vectors = vectors_of(cycling_text(5, 40), 42, 16)
    cosines, same_class = vectors[:40] @ vectors[:40].T / 16, np.equal.outer(*[np.arange(40) % 5] * 2)
    assert cosines[same_class].min() > cosines[~same_class].max() + 0.3
    np.testing.assert_allclose(np.diag(cosines), 1, atol=1e-4)
    assert not vectors[40:].any()


@pytest.mark.parametrize("text", [[[3]], [[3, 3, 3]], [[1, 2]], [[0, 1, 2, 1]]])
def test_less_text_than_width_gives_finite_vectors(text):
    vectors = vectors_of(np.array(text), 5, 16)
    assert vectors.shape == (5, 16)
    assert np.isfinite(vectors).all()


def test_they_do_not_depend_on_the_signs_that_a_host_gives_singular_vectors(monkeypatch):
    expected, svd = vectors_of(cycling_text(5, 40), 40, 8), np.linalg.svd

    def flipped(*arguments, **options):
        left, values, right = svd(*arguments, **options)
        signs = np.float32((-1) ** np.arange(len(values)))
        return left * signs, values, signs[:, None] * right

    monkeypatch.setattr(np.linalg, "svd", flipped)
    assert_close(vectors_of(cycling_text(5, 40), 40, 8), expected, 1e-3)


def test_half_the_heads_start_by_finding_another_copy_of_their_token():
    config = tfm.BertConfig.preset("tiny").updated({"vocab_size": 30, "layers": 1})
    module, vectors = tfm.Bert(config), np.random.default_rng(0).normal(size=(30, 128)).astype(np.float32)

    @jax.jit
    def weights(key):
        params = with_head_start(init_bert(module, key), config, vectors)
        _, sown = module.apply(params, tfm.Tokens.pad([[*range(20), *range(20)]]), mutable="intermediates")
        return sown["intermediates"]["encoder"]["layer_0"]["self_attention"]["weights"][0][0]

    on_the_copy = np.diagonal(weights(jax.random.key(0)), 20, axis1=1, axis2=2).mean(axis=1)
    assert on_the_copy[2:].min() > 0.15 > 0.05 > on_the_copy[:2].max()
