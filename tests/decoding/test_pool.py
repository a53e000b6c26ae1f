import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from tests.toy import random_model, toy_pairs
from tfm.decoding.likeliest import BLOCK, likeliest
from tfm.tasks.translate.inspecting import source_ids
from tfm.tasks.translate.limits import Limits
from tfm.tasks.translate.network import SearchConfig
from tfm.tasks.translate.searcher import SPARE_STEPS, Searcher


def written(found):
    return [ids[:length].tolist() for ids, length in zip(found.ids, found.lengths, strict=True)]


@pytest.mark.parametrize("size", [3, BLOCK, 20 * BLOCK + 7])
def test_the_likeliest_tokens_are_those_of_a_full_sort(size):
    logits = np.random.default_rng(0).normal(size=(6, 2, size)).astype(np.float32)
    never = np.arange(size) % (3 * BLOCK) == 1
    logits[:3, :, never] += 10  # these lead their blocks, and must not crowd out the others
    logits[0, :, -5:] += 5  # the best of a row are all in one block
    expected = np.where(never, -np.inf, log_softmax(logits.astype(float), axis=-1))
    log_probs, tokens = jax.jit(lambda x: likeliest(x, 2, never))(logits)
    np.testing.assert_array_equal(tokens, np.argsort(-expected)[..., :2])
    np.testing.assert_allclose(log_probs, -np.sort(-expected)[..., :2], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "search"),
    [
        ({"positions": "rope"}, {"beam": 3, "n_best": 2}),
        pytest.param({"positions": "learned", "norm": "post"}, {"beam": 1}, marks=pytest.mark.slow),
        pytest.param({"positions": "sinusoidal"}, {"beam": 4, "length_penalty": 0.0}, marks=pytest.mark.slow),
    ],
)
def test_a_pool_finds_what_the_plain_search_does(translator, options, search):
    """A device encodes its 35 sentences in parts. Its three slots are used again, and some outlast the ring."""
    tokenizer, rng = translator.tokenizer, np.random.default_rng(0)
    model, params = random_model(vocab_size=len(tokenizer), max_length=32, **options)
    params["params"]["embedding"]["table"][tokenizer.end_id] *= 2  # so that some sentences end, and some do not
    sources = [rng.integers(5, len(tokenizer), rng.integers(1, 12)).tolist() for _ in range(70)]
    searcher, plain = Searcher(model, tokenizer, Limits(16, 1.0)), Searcher(model, tokenizer, Limits(16, 1.0))
    assert searcher.pooled
    plain.pooled = False
    found, expected = (one(params, sources, SearchConfig(batch_size=3, **search)) for one in (searcher, plain))
    assert min(one.lengths[0] for one in expected) < 16 + SPARE_STEPS < max(one.lengths[0] for one in expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert written(ours) == written(theirs)
        np.testing.assert_array_equal(ours.finished, theirs.finished)
        np.testing.assert_allclose(ours.scores, theirs.scores, rtol=1e-4)


@pytest.mark.slow
def test_a_pool_of_sentences_that_end_early_finds_what_the_plain_search_does(translator):
    plain = Searcher(translator.module, translator.tokenizer, translator.network.limits)
    plain.pooled = False
    sources = [source_ids(translator.segmenter, source) for source, _ in toy_pairs(60, seed=3)]
    config = SearchConfig(batch_size=3, n_best=2)
    found, expected = (one(translator.params, sources, config) for one in (translator.network.searcher, plain))
    assert all(one.finished[0] for one in expected)
    assert list(map(written, found)) == list(map(written, expected))


@pytest.mark.slow
def test_a_large_models_shortcuts_change_no_result(translator, monkeypatch):
    """Its buckets are joined, and its encoder reads a part of each row."""
    pairs = toy_pairs(200, seed=3)
    lines = [" ".join(source for source, _ in pairs[n : n + 2 + n % 6]) for n in range(130)]
    sources = [[*translator.tokenizer.encode(line)[:31], translator.tokenizer.end_id] for line in lines]
    assert 0 < sum(len(source) <= 16 for source in sources) < sum(len(source) > 16 for source in sources)

    def search():
        found = Searcher(translator.module, translator.tokenizer, translator.network.limits)(
            translator.params, sources, SearchConfig(beam=2)
        )
        return [one.ids[0, : one.lengths[0]].tolist() for one in found], [one.scores[0] for one in found]

    ids, scores = search()
    monkeypatch.setattr("tfm.tasks.translate.searcher.LARGE", 0)
    assert search() == (ids, pytest.approx(scores, abs=1e-4))
