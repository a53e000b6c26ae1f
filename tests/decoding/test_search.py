import itertools
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tfm.decoding.search import Search, beam_search

END, VOCAB, LENGTH = 0, 3, 5
STATES = 4**LENGTH


@cache
def searcher(beam, n_best, penalty, stop="exact"):
    """The toy model looks up its whole history, which only the cache holds, in a table of log-probabilities."""

    @jax.jit
    def search(tables, limits):
        sentence = jnp.repeat(jnp.arange(len(limits)), beam)

        def step(ids, position, history):
            history = jnp.where(position == 0, 0, history * 4 + ids + 1)
            return tables[sentence, history], history

        rules = Search(
            length=LENGTH, start_id=1, end_id=END, beam=beam, n_best=n_best, length_penalty=penalty, stop=stop
        )
        return beam_search(rules, step, 0 * sentence, limits)

    return lambda tables, limits: jax.device_get(search(np.float32(tables), np.array(limits)))


def random_tables(count):
    return np.log(np.random.default_rng(0).dirichlet([0.7] * VOCAB, (count, STATES)))


def log_probs(table, ids):
    histories = itertools.accumulate(ids[:-1], lambda history, id: history * 4 + id + 1, initial=0)
    return [table[history, id] for history, id in zip(histories, ids, strict=True)]


def text(found, sentence, rank=0):
    return found.ids[sentence, rank, : found.lengths[sentence, rank]].tolist()


@pytest.mark.parametrize("penalty", [0.0, 0.6, 2.0, -0.7])
def test_a_wide_beam_equals_exhaustive_search(penalty):
    tables, limits = random_tables(40), [3, 4, 5, 5] * 10
    found = searcher(48, 3, penalty)(tables, limits)
    for sentence, (table, limit) in enumerate(zip(tables, limits, strict=True)):
        every = [[*body, END] for n in range(limit) for body in itertools.product((1, 2), repeat=n)]
        ranked = sorted(((sum(log_probs(table, ids)) / len(ids) ** penalty, ids) for ids in every), reverse=True)
        for rank, (score, ids) in enumerate(ranked[:3]):
            assert text(found, sentence, rank) == ids
            assert found.scores[sentence, rank] == pytest.approx(score, rel=1e-4)
            assert found.log_probs[sentence, rank, : len(ids)] == pytest.approx(log_probs(table, ids), rel=1e-5)


@pytest.mark.parametrize(("penalty", "best"), [(0.0, [END]), (1.0, [1, 1, 1, END])])
def test_a_longer_hypothesis_can_win_after_the_top_beam_has_ended(penalty, best):
    table = np.tile([0.01, 0.98, 0.01], (STATES, 1))
    table[0] = [0.6, 0.39, 0.01]
    table[2 * 16 + 2 * 4 + 2] = [0.98, 0.01, 0.01]
    assert text(searcher(2, 1, penalty)(np.log(table)[None], [5]), 0) == best


@pytest.mark.parametrize("beam", [1, 2])
def test_a_model_that_never_ends_gives_its_best_unfinished_text_up_to_each_limit(beam):
    found = searcher(beam, 1, 1.0)(np.log(np.tile([1e-9, 0.3, 0.7], (2, STATES, 1))), [2, 5])
    assert [text(found, 0), text(found, 1)] == [[2] * 2, [2] * 5]
    assert not found.finished.any()


def test_greedy_takes_the_likeliest_token_each_time():
    tables = random_tables(20)
    found = searcher(1, 1, 1.0)(tables, [5] * 20)
    for sentence, table in enumerate(tables):
        ids = []
        while len(ids) < 5 and END not in ids:
            ids.append(max(range(VOCAB), key=lambda id: log_probs(table, [*ids, id])[-1]))
        assert text(found, sentence) == ids
        assert found.scores[sentence, 0] == pytest.approx(np.mean(log_probs(table, ids)), rel=1e-5)


def stopping_at_the_first_endings(table, beam):
    live, ended = [[]], []
    while len(ended) < beam and live and len(live[0]) < LENGTH:
        longer = sorted(
            ([*ids, id] for ids in live for id in range(VOCAB)), key=lambda ids: -sum(log_probs(table, ids))
        )
        ended += [ids for ids in longer[:beam] if ids[-1] == END]
        live = [ids for ids in longer if ids[-1] != END][:beam]
    return max(ended or live, key=lambda ids: np.mean(log_probs(table, ids)))


def test_stop_first_ends_when_as_many_hypotheses_have_as_the_beam_holds():
    tables = random_tables(40)
    first, exact = (searcher(2, 1, 1.0, stop)(tables, [5] * 40) for stop in ("first", "exact"))
    assert [text(first, n) for n in range(40)] == [stopping_at_the_first_endings(table, 2) for table in tables]
    assert any(text(first, n) != text(exact, n) for n in range(40))
