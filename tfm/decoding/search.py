"""Beam search, as a function of a step function. It knows no model, and compiles whole."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tfm.decoding.hypotheses import Hypotheses, Stop

CUT = -1
Cache = Any  # a pytree whose arrays lead with the row axis
# (last ids, their position, cache) -> (log-probabilities of the next token, cache)
Step = Callable[[Int[Array, " rows"], Int[Array, ""], Cache], tuple[Float[Array, "rows vocab"], Cache]]


class Beams(NamedTuple):
    """The state of each sentence's search."""

    live: Hypotheses  # scored by log-probability alone
    ended: Hypotheses
    limits: Int[Array, " batch"]
    endings: Int[Array, " batch"]  # the hypotheses that have ended, whether or not they were kept

    @property
    def positions(self) -> Int[Array, " batch"]:
        return self.live.lengths[:, 0]


@dataclass(frozen=True, kw_only=True)
class Search:
    """Ranks by log-probability / length ** `length_penalty`. A beam of 1 is greedy.

    A sentence stops when no live hypothesis could still enter its `n_best`, or at its own limit. Unfinished
    hypotheses only fill the places that finished ones leave empty. A search that `length` stops before the limit does
    has no result, and lengths of `CUT`.

    With `stop="first"`, it also stops once `beam` hypotheses have ended, as CTranslate2 does under a length penalty.
    """

    length: int
    start_id: int
    end_id: int
    beam: int
    n_best: int = 1
    length_penalty: float = 1.0
    stop: Stop = "exact"
    first_id: Array | int | None = None  # that every hypothesis must open with, such as a language's token

    def start(self, limits: Int[Array, " batch"]) -> Beams:
        live = _empty(len(limits), self.beam, self.length)
        live = live._replace(scores=live.scores.at[:, 0].set(0.0))
        return Beams(live, _empty(len(limits), self.n_best, self.length), limits, jnp.zeros_like(limits))

    def running(self, beams: Beams) -> Bool[Array, " batch"]:
        # A log-probability can only fall, so its best case is the length that the penalty favours most.
        favoured = beams.limits if self.length_penalty > 0 else beams.positions + 1
        hope = _penalised(beams.live.scores[:, 0], favoured, self.length_penalty)
        goes_on = ~beams.ended.finished[:, 0] if self.beam == 1 else hope > beams.ended.scores[:, -1]
        if self.stop == "first" and self.length_penalty:
            goes_on &= beams.endings < self.beam
        return goes_on & (beams.positions < jnp.minimum(beams.limits, self.length))

    def last_ids(self, beams: Beams) -> Int[Array, "batch beam"]:
        last = jnp.take_along_axis(beams.live.ids, beams.live.lengths[..., None] - 1, axis=-1)[..., 0]
        return jnp.where(beams.live.lengths > 0, last, self.start_id)

    def advance(
        self, beams: Beams, log_probs: Float[Array, "batch beam width"], tokens: Int[Array, "batch beam width"]
    ) -> tuple[Beams, Int[Array, "batch beam"], Hypotheses]:
        """Takes the `beam` + 1 likeliest tokens after each live hypothesis: one of them may end it.

        Gives the new state, the parent of each live hypothesis, and the hypotheses that have just ended.
        """
        (batch, beam, width), live = tokens.shape, beams.live
        if self.first_id is not None:
            is_first = (beams.positions == 0)[:, None, None]
            tokens = jnp.where(is_first, self.first_id, tokens)
            log_probs = jnp.where(is_first, jnp.where(jnp.arange(width) == 0, 0, -jnp.inf), log_probs)
        # At most `beam` candidates end here, so twice that many leave a full beam alive.
        _, chosen = jax.lax.top_k((live.scores[..., None] + log_probs).reshape(batch, -1), 2 * beam)
        parents = chosen // width
        tokens, log_probs = take((tokens.reshape(batch, -1), log_probs.reshape(batch, -1)), chosen)
        candidates = _extend(take(live, parents), tokens, log_probs, self.end_id)

        ends = candidates.finished & (jnp.arange(2 * beam) < beam)
        scores = jnp.where(ends, _penalised(candidates.scores, candidates.lengths, self.length_penalty), -jnp.inf)
        just_ended = candidates._replace(scores=scores)
        ended = _join(beams.ended, just_ended)
        ended = take(ended, jax.lax.top_k(ended.scores, self.n_best)[1])

        scores, kept = jax.lax.top_k(jnp.where(candidates.finished, -jnp.inf, candidates.scores), beam)
        live, parents = take((candidates, parents), kept)
        new = Beams(
            live._replace(scores=scores),
            ended,
            beams.limits,
            beams.endings + jnp.isfinite(just_ended.scores).sum(axis=1),
        )
        return _where(self.running(beams), new, beams), parents, just_ended

    def outcome(self, beams: Beams) -> Hypotheses:
        live = beams.live
        found = _join(beams.ended, live._replace(scores=_penalised(live.scores, live.lengths, self.length_penalty)))
        found = take(found, jnp.argsort(found.scores == -jnp.inf, axis=1, stable=True)[:, : self.n_best])
        cut = (beams.positions == self.length) & (beams.limits > self.length)
        return found._replace(lengths=jnp.where(cut[:, None], CUT, found.lengths))


def beam_search(
    search: Search,
    step: Step,
    cache: Cache,
    limits: Int[Array, " batch"],
    watch: Callable[[Hypotheses], None] | None = None,
) -> Hypotheses:
    """The plain search: all sentences in step. `cache` has `beam` consecutive rows for each.

    `watch` is called on the host at each step, with the hypotheses that live on and those that have just ended.
    """
    batch, beam = len(limits), search.beam

    def advance(carry: Any) -> Any:
        position, beams, cache = carry
        log_probs, cache = step(search.last_ids(beams).ravel(), position, cache)
        likeliest = jax.lax.top_k(log_probs, min(beam + 1, log_probs.shape[-1]))
        new, parents, just_ended = search.advance(beams, *(x.reshape(batch, beam, -1) for x in likeliest))
        if watch:
            seen, running = _join(new.live, just_ended), search.running(beams)[:, None]
            jax.debug.callback(watch, seen._replace(scores=jnp.where(running, seen.scores, -jnp.inf)))
        rows = (parents + beam * jnp.arange(batch)[:, None]).ravel()
        return position + 1, new, cache if beam == 1 else jax.tree.map(lambda x: x[rows], cache)

    start = jnp.int32(0), search.start(limits), cache
    return search.outcome(jax.lax.while_loop(lambda carry: search.running(carry[1]).any(), advance, start)[1])


def take(tree: Any, indices: Int[Array, "batch n"]) -> Any:
    """Of each array, these entries of each sentence."""
    return jax.tree.map(lambda x: x.at[jnp.arange(len(x))[:, None], indices].get(mode="clip"), tree)


def _penalised(log_prob: Array, lengths: Array, length_penalty: float) -> Array:
    return log_prob / jnp.maximum(lengths, 1).astype(jnp.float32) ** length_penalty


def _empty(batch: int, n: int, length: int) -> Hypotheses:
    ids, lengths = jnp.zeros((batch, n, length), jnp.int32), jnp.zeros((batch, n), jnp.int32)
    return Hypotheses(ids, ids.astype(jnp.float32), lengths, jnp.full((batch, n), -jnp.inf, jnp.float32), lengths > 0)


def _extend(old: Hypotheses, tokens: Array, log_probs: Array, end_id: int) -> Hypotheses:
    here = jnp.arange(old.ids.shape[-1]) == old.lengths[..., None]
    written = jnp.where(here, tokens[..., None], old.ids), jnp.where(here, log_probs[..., None], old.log_probs)
    return Hypotheses(*written, old.lengths + 1, old.scores + log_probs, tokens == end_id)


def _where(condition: Bool[Array, " batch"], new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(jnp.expand_dims(condition, range(1, a.ndim)), a, b), new, old)


def _join(first: Hypotheses, second: Hypotheses) -> Hypotheses:
    return jax.tree.map(lambda a, b: jnp.concatenate([a, b], axis=1), first, second)
