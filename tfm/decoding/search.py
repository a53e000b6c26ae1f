"""Greedy and beam search, as functions of a step function. They know no model, and compile whole."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Cache = Any  # a pytree whose arrays lead with the row axis
# (last ids, their position, cache) -> (log-probabilities of the next token, cache)
Step = Callable[[Int[Array, " rows"], Int[Array, ""], Cache], tuple[Float[Array, "rows vocab"], Cache]]


class Hypotheses(NamedTuple):
    """Best first. Lengths count the end token; a place that no hypothesis fills has the score -inf."""

    ids: Int[Array, "batch n length"]
    log_probs: Float[Array, "batch n length"]
    lengths: Int[Array, "batch n"]
    scores: Float[Array, "batch n"]
    finished: Bool[Array, "batch n"]


def greedy_search(
    step: Step,
    cache: Cache,
    limits: Int[Array, " batch"],
    *,
    length: int,
    start_id: int,
    end_id: int,
    length_penalty: float = 1.0,
) -> Hypotheses:
    """Takes the likeliest token each time. A row stops at its own limit, which is at most `length`."""

    def running(position: Array, found: Hypotheses) -> Bool[Array, "batch 1"]:
        return ~found.finished & (position < limits[:, None])

    def advance(carry: Any) -> Any:
        position, last, cache, found = carry
        log_probs, cache = step(last, position, cache)
        log_prob, token = jax.lax.top_k(log_probs, 1)
        longer = _extend(found, position, token, log_prob, end_id)
        return position + 1, token[:, 0], cache, _where(running(position, found), longer, found)

    start = (jnp.int32(0), jnp.full(len(limits), start_id, jnp.int32), cache, _empty(len(limits), 1, length, 0.0))
    *_, found = jax.lax.while_loop(lambda carry: running(carry[0], carry[3]).any(), advance, start)
    return found._replace(scores=_penalised(found.scores, found.lengths, length_penalty))


def beam_search(
    step: Step,
    cache: Cache,
    limits: Int[Array, " batch"],
    *,
    length: int,
    start_id: int,
    end_id: int,
    beam: int,
    n_best: int = 1,
    length_penalty: float = 1.0,
    watch: Callable[[Hypotheses], None] | None = None,
) -> Hypotheses:
    """Ranks by log-probability / length ** `length_penalty`. `cache` has `beam` consecutive rows for each sentence.

    A sentence stops when no live hypothesis could still enter its `n_best`, or at its limit. Unfinished hypotheses only
    fill the places that finished ones leave empty. `watch` is called on the host at each step, with the hypotheses that
    live on and those that have just ended, in no order.
    """
    batch = len(limits)

    def running(position: Array, live: Hypotheses, ended: Hypotheses) -> Bool[Array, "batch 1"]:
        # A log-probability can only fall, so its best case is the length that the penalty favours most.
        favoured = limits[:, None] if length_penalty > 0 else position + 1
        hope = _penalised(live.scores[:, :1], favoured, length_penalty)
        return (position < limits[:, None]) & (hope > ended.scores[:, -1:])

    def advance(carry: Any) -> Any:
        position, last, cache, live, ended = carry
        log_probs, cache = step(last, position, cache)
        # At most `beam` candidates end here, so twice that many leave a full beam alive.
        width = min(2 * beam, log_probs.shape[-1])
        log_probs, tokens = (x.reshape(batch, -1) for x in jax.lax.top_k(log_probs, width))
        _, chosen = jax.lax.top_k(jnp.repeat(live.scores, width, axis=1) + log_probs, 2 * beam)
        parents, tokens, log_probs = _take((jnp.arange(beam * width)[None] // width, tokens, log_probs), chosen)
        candidates = _extend(_take(live, parents), position, tokens, log_probs, end_id)

        ends = candidates.finished & (jnp.arange(2 * beam) < beam)
        scores = jnp.where(ends, _penalised(candidates.scores, candidates.lengths, length_penalty), -jnp.inf)
        just_ended = candidates._replace(scores=scores)
        now_ended = _join(ended, just_ended)
        now_ended = _take(now_ended, jax.lax.top_k(now_ended.scores, n_best)[1])

        scores, kept = jax.lax.top_k(jnp.where(candidates.finished, -jnp.inf, candidates.scores), beam)
        now_live, parents, tokens = _take((candidates, parents, tokens), kept)
        rows = (parents + beam * jnp.arange(batch)[:, None]).ravel()
        cache = jax.tree.map(lambda x: x[rows], cache)
        now_live, goes_on = now_live._replace(scores=scores), running(position, live, ended)
        if watch:
            seen = _join(now_live, just_ended)
            jax.debug.callback(watch, seen._replace(scores=jnp.where(goes_on, seen.scores, -jnp.inf)))
        return position + 1, tokens.ravel(), cache, *_where(goes_on, (now_live, now_ended), (live, ended))

    live = _empty(batch, beam, length, -jnp.inf)
    live = live._replace(scores=live.scores.at[:, 0].set(0.0))
    last = jnp.full(batch * beam, start_id, jnp.int32)
    start = (jnp.int32(0), last, cache, live, _empty(batch, n_best, length, -jnp.inf))
    *_, live, ended = jax.lax.while_loop(lambda carry: running(carry[0], *carry[3:]).any(), advance, start)
    found = _join(ended, live._replace(scores=_penalised(live.scores, live.lengths, length_penalty)))
    return _take(found, jnp.argsort(found.scores == -jnp.inf, axis=1, stable=True)[:, :n_best])


def _penalised(log_prob: Array, lengths: Array, length_penalty: float) -> Array:
    return log_prob / jnp.maximum(lengths, 1).astype(jnp.float32) ** length_penalty


def _empty(batch: int, n: int, length: int, score: float) -> Hypotheses:
    ids, lengths = jnp.zeros((batch, n, length), jnp.int32), jnp.zeros((batch, n), jnp.int32)
    return Hypotheses(ids, ids.astype(jnp.float32), lengths, jnp.full((batch, n), score, jnp.float32), lengths > 0)


def _extend(old: Hypotheses, position: Array, tokens: Array, log_probs: Array, end_id: int) -> Hypotheses:
    ids, all_log_probs = old.ids.at[..., position].set(tokens), old.log_probs.at[..., position].set(log_probs)
    return Hypotheses(ids, all_log_probs, old.lengths + 1, old.scores + log_probs, tokens == end_id)


def _spread(x: Array, like: Array) -> Array:
    return x.reshape(x.shape + (1,) * (like.ndim - x.ndim))


def _take(tree: Any, indices: Int[Array, "batch n"]) -> Any:
    return jax.tree.map(lambda x: jnp.take_along_axis(x, _spread(indices, x), axis=1), tree)


def _where(condition: Bool[Array, "batch 1"], new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(_spread(condition, a), a, b), new, old)


def _join(first: Hypotheses, second: Hypotheses) -> Hypotheses:
    return jax.tree.map(lambda a, b: jnp.concatenate([a, b], axis=1), first, second)
