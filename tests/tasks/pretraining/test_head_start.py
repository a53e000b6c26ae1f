import dataclasses
import json
from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest

import tfm
from tests.toy import QUICK, assert_close, assert_same, flags, random_params, toy_pairs
from tfm.data.datasets import alignment
from tfm.data.datasets.counted_vectors import shared_vectors, vectors_of
from tfm.data.datasets.store import Sequences, SequenceWriter
from tfm.layers.attention import MultiHeadAttention
from tfm.layers.block import SUBLAYERS
from tfm.models.bert import init_bert
from tfm.models.seq2seq import init_seq2seq
from tfm.tasks.masked_lm.task import with_head_start
from tfm.tasks.translate import task as translator_start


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


@pytest.mark.parametrize("layout", [{}, {"interleaved": False, "rope_base": 160_000.0}])
def test_half_the_heads_start_by_finding_another_copy_of_their_token(layout):
    config = dataclasses.replace(tfm.BertConfig.preset("tiny"), vocab_size=30, layers=1, **layout)
    module, vectors = tfm.Bert(config), np.random.default_rng(0).normal(size=(30, 128)).astype(np.float32)

    @jax.jit
    def weights(key):
        params = with_head_start(init_bert(module, key), config, vectors)
        _, sown = module.apply(params, tfm.Tokens.pad([[*range(20), *range(20)]]), mutable="intermediates")
        return sown["intermediates"]["encoder"]["layer_0"]["self_attention"]["weights"][0][0]

    on_the_copy = np.diagonal(weights(jax.random.key(0)), 20, axis1=1, axis2=2).mean(axis=1)
    assert on_the_copy[2:].min() > 0.15 > 0.05 > on_the_copy[:2].max()


def sides(folder, pairs):
    for name, sequences in zip(("source", "target"), zip(*pairs, strict=True), strict=True):
        with SequenceWriter(folder / name) as writer:
            writer.extend(sequences)
    return Sequences(folder / "source"), Sequences(folder / "target")


def shuffled_pairs(count):
    """Piece n of the source is piece n + 20 of the target, in any order. Piece 40 ends both."""
    rng = np.random.default_rng(0)
    sources = [rng.choice(20, rng.integers(1, 8), replace=False) for _ in range(count)]
    return [([*source, 40], [*rng.permutation(source) + 20, 40]) for source in sources]


@pytest.mark.parametrize("most_links", [2**23, 3000])
def test_each_piece_is_linked_to_its_translation_both_ways(most_links, tmp_path, monkeypatch):
    monkeypatch.setattr(alignment, "MOST_LINKS", most_links)
    table = alignment.translation_table(*sides(tmp_path, shuffled_pairs(400)), 42).toarray()
    assert table[np.arange(41), [*range(20, 40), *range(20), 40]].min() > 0.9
    assert not table[41].any()


def test_a_piece_starts_nearest_to_its_translation(tmp_path):
    vectors = shared_vectors(*sides(tmp_path, shuffled_pairs(400)), 42, 32)
    np.testing.assert_allclose(np.square(vectors).mean(axis=1), 1, atol=1e-4)
    assert np.argsort(-vectors[:20] @ vectors.T)[:, 1].tolist() == list(range(20, 40))


def test_an_untrained_translator_favours_the_translations_of_its_source(tmp_path):
    config = tfm.Seq2SeqConfig.preset("tiny").updated({"vocab_size": 42, "layers": 1})
    module, vectors = tfm.Seq2Seq(config), shared_vectors(*sides(tmp_path, shuffled_pairs(400)), 42, 128)

    @jax.jit
    def logits(key):
        params = translator_start.with_head_start(init_seq2seq(module, key), config, vectors)
        return module.apply(params, tfm.Tokens.pad([[n] for n in range(20)]), tfm.Tokens.pad([[41]] * 20))

    assert logits(jax.random.key(0))[:, 0, 20:40].argmax(axis=1).tolist() == list(range(20))


def test_a_dry_run_counts_nothing(tmp_path, monkeypatch, command):
    monkeypatch.delattr("tfm.tasks.translate.task.bilingual_vectors")
    (tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in toy_pairs(100)), encoding="utf-8")
    status, out, _ = command(
        "train", "--pairs", tmp_path / "pairs.tsv", *flags(QUICK), "--out", tmp_path / "run", "--dry-run"
    )
    assert status == 0
    assert json.loads(out)["fits"]


def test_a_users_own_module_under_a_stock_name_keeps_its_first_weights():
    class OwnFeedForward(tfm.Block):
        def setup(self):
            self.self_attention = MultiHeadAttention(self.config)
            self.cross_attention = MultiHeadAttention(self.config)
            self.feed_forward = nn.Dense(self.config.width)
            self.norm = {name: nn.LayerNorm() for name in SUBLAYERS}

    config = tfm.Seq2SeqConfig(vocab_size=5, width=8, layers=1, heads=2, positions="rope")
    drawn = random_params(partial(init_seq2seq, tfm.Seq2Seq(config, block=OwnFeedForward)))
    started = translator_start.with_head_start(drawn, config, np.ones((5, 8), np.float32))
    assert_same(*(params["params"]["encoder"]["layer_0"]["feed_forward"] for params in (started, drawn)))
