"""Sampling, as a function of a step function."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tfm.decoding.search import Cache, Step


def choose(
    logits: Float[Array, "rows vocab"], keys: Array, temperature: float, top_k: int | None, top_p: float
) -> Int[Array, " rows"]:
    """Of the `top_k` likeliest tokens, the fewest that make up `top_p` of their probability take part."""
    if temperature == 0:
        return logits.argmax(axis=-1)
    logits = (logits - logits.max(axis=-1, keepdims=True)) / temperature
    if not top_k and top_p == 1:
        return jax.vmap(jax.random.categorical)(keys, logits)
    logits, ids = jax.lax.top_k(logits, min(top_k or logits.shape[-1], logits.shape[-1]))
    shares = jax.nn.softmax(logits)
    logits = jnp.where((jnp.cumsum(shares, axis=-1) - shares < top_p) | (top_p == 1), logits, -jnp.inf)
    return ids[jnp.arange(len(ids)), jax.vmap(jax.random.categorical)(keys, logits)]


def sample(
    step: Step,
    cache: Cache,
    ids: Int[Array, "rows length"],
    given: Int[Array, " rows"],
    limits: Int[Array, " rows"],
    keys: Array,
    *,
    end_id: int,
    **choice: Any,
) -> tuple[Int[Array, "rows length"], Int[Array, " rows"]]:
    """Writes each row on from its `given` tokens, which are in `cache`, up to `end_id` or a length of `limits`.

    Gives the rows and their lengths. A token depends on its row's key and on its place, and not on the other rows.
    """

    def advance(carry: Any) -> Any:
        position, ids, limits, cache = carry
        logits, cache = step(ids[:, position], position, cache)
        position += 1
        token = choose(logits, jax.vmap(jax.random.fold_in, (0, None))(keys, position), **choice)
        writes = (given <= position) & (position < limits)
        ids = ids.at[:, position].set(jnp.where(writes, token, ids[:, position]))
        return position, ids, jnp.where(writes & (token == end_id), position + 1, limits), cache

    start = jnp.min(given, where=given > 0, initial=ids.shape[1]) - 1, ids, limits, cache
    _, ids, lengths, _ = jax.lax.while_loop(lambda carry: carry[0] + 1 < carry[2].max(), advance, start)
    return ids, lengths
