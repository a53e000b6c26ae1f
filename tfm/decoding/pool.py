"""`beam_search` for a long queue of sentences, with the same results.

- A pool of slots is searched at once, and a sentence that stops gives its slot to the next in the queue.
- The cache is never reordered. A slot's beams write side by side in one ring, and each sees the keys of its ancestors.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from tfm.decoding.hypotheses import Hypotheses
from tfm.decoding.likeliest import Likeliest
from tfm.decoding.search import Beams, Cache, Search, take

GROUPS = 8  # a slot waits until this share of the pool is free, so that sentences enter together
Context = Any  # what a step reads of each sentence: a pytree whose arrays lead with the sentence axis


class StepInput(NamedTuple):
    """One token for each beam of each slot. Their keys go into the cache from `offset` on."""

    ids: Int[Array, "slots beam"]
    positions: Int[Array, " slots"]
    visible: Bool[Array, "slots beam keys"]
    offset: Int[Array, ""]


class Pool(NamedTuple):
    beams: Beams
    visible: Bool[Array, "slots beam keys"]
    cache: Cache
    steps: Int[Array, ""]


def pooled_search(
    search: Search,
    encode: Callable[[Int[Array, " sentences"]], Context],
    step: Callable[[StepInput, Cache, Context], tuple[Likeliest, Cache]],
    cache: Cache,
    limits: Int[Array, " queue"],
    slots: int,
    encoded_together: int = 1,
) -> Hypotheses:
    """`step` gives the `beam` + 1 likeliest tokens of each hypothesis, and `cache` has `length` × `beam` keys a slot.

    A limit of 0 marks the end of the queue. At least so many sentences are `encoded_together`, and wait for slots.
    """
    beam, keys, group = search.beam, search.length * search.beam, math.ceil(slots / GROUPS)
    count, ahead = (limits > 0).sum(), group * math.ceil(encoded_together / group)

    def advance(context: Context, pool: Pool) -> Pool:
        offset = pool.steps % search.length * beam
        visible = jax.lax.dynamic_update_slice_in_dim(pool.visible, own_keys, offset, 2)
        reading = StepInput(search.last_ids(pool.beams), pool.beams.positions, visible, offset)
        (log_probs, tokens), cache = step(reading, pool.cache, context)
        beams, parents, _ = search.advance(pool.beams, log_probs, tokens)
        return Pool(beams, take(visible, parents), cache, pool.steps + 1)

    def admit(encoded: Context, carry: Any) -> Any:
        admitted, owners, context, pool, found = carry
        _, free = jax.lax.top_k(-search.running(pool.beams).astype(jnp.float32), group)
        new = admitted + jnp.arange(group)
        theirs = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, admitted % ahead, group), encoded)
        entering = new, theirs, search.start(limits.at[new].get(mode="fill", fill_value=0)), False
        owners, context, beams, visible = jax.tree.map(
            lambda old, part: old.at[free].set(part), (owners, context, pool.beams, pool.visible), entering
        )
        busy = jnp.where(admitted + group < count, slots - group, 0)
        pool = jax.lax.while_loop(
            lambda pool: search.running(pool.beams).sum() > busy,
            lambda pool: advance(context, pool),
            pool._replace(beams=beams, visible=visible),
        )
        found = jax.tree.map(lambda old, part: old.at[owners].set(part, mode="drop"), found, search.outcome(pool.beams))
        return admitted + group, owners, context, pool, found

    def encode_and_admit(carry: Any) -> Any:
        first = carry[0]
        encoded, end = encode(first + jnp.arange(ahead)), jnp.minimum(first + ahead, count)
        return jax.lax.while_loop(lambda carry: carry[0] < end, partial(admit, encoded), carry)

    own_keys = jnp.broadcast_to(jnp.eye(beam, dtype=bool), (slots, beam, beam))
    encode = jax.jit(encode)  # so that it is traced once
    shapes = jax.eval_shape(encode, jnp.arange(ahead))
    context = jax.tree.map(lambda x: jnp.zeros((slots, *x.shape[1:]), x.dtype), shapes)
    empty = Pool(search.start(jnp.zeros(slots, jnp.int32)), jnp.zeros((slots, beam, keys), bool), cache, jnp.int32(0))
    start = jnp.int32(0), jnp.full(slots, len(limits)), context, empty, search.start(limits).ended
    return jax.lax.while_loop(lambda carry: carry[0] < count, encode_and_admit, start)[-1]
