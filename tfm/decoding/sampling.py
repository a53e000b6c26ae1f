"""Sampling, as a function of a step function."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tfm.decoding.search import Cache, Step

FEW = 256  # so many of the likeliest tokens are found without sorting them all


class Choice(NamedTuple):
    """Of the `top_k` likeliest tokens, or all if that is 0, the fewest that make up `top_p` of them take part.

    They are arrays, so that one compiled program serves any values.
    """

    temperature: Float[Array, ""]
    top_k: Int[Array, ""]
    top_p: Float[Array, ""]


def choose(logits: Float[Array, "rows vocab"], keys: Array, choice: Choice) -> Int[Array, " rows"]:
    temperature, top_k, top_p = choice
    vocab = logits.shape[-1]
    draw = partial(jax.vmap(jax.random.categorical), keys)

    def scaled() -> Array:
        return (logits - logits.max(axis=-1, keepdims=True)) / temperature

    def among_likeliest(count: int) -> Array:
        best, ids = jax.lax.top_k(scaled(), count)
        best = jnp.where((jnp.arange(count) < top_k) | (top_k == 0), best, -jnp.inf)
        shares = jax.nn.softmax(best)
        best = jnp.where((jnp.cumsum(shares, axis=-1) - shares < top_p) | (top_p == 1), best, -jnp.inf)
        return ids[jnp.arange(len(ids)), draw(best)]

    ways: list[tuple[Any, Any]] = [
        (temperature == 0, lambda: logits.argmax(axis=-1)),
        ((top_k == 0) & (top_p == 1), lambda: draw(scaled())),
        ((top_k > 0) & (top_k <= FEW), partial(among_likeliest, min(FEW, vocab))),
        (True, partial(among_likeliest, vocab)),
    ]
    first_that_applies = jnp.array([applies for applies, _ in ways]).argmax()
    return jax.lax.switch(first_that_applies, [way for _, way in ways])


def sample(
    step: Step,
    cache: Cache,
    ids: Int[Array, "rows length"],
    given: Int[Array, " rows"],
    limits: Int[Array, " rows"],
    keys: Array,
    end_id: int,
    choice: Choice,
) -> tuple[Int[Array, "rows length"], Int[Array, " rows"]]:
    """Writes each row on from its `given` tokens, which are in `cache`, up to `end_id` or a length of `limits`.

    Gives the rows and their lengths. A token depends on its row's key and on its place, and not on the other rows.
    """

    def advance(carry: Any) -> Any:
        position, ids, limits, cache = carry
        logits, cache = step(ids[:, position], position, cache)
        position += 1
        token = choose(logits, jax.vmap(jax.random.fold_in, (0, None))(keys, position), choice)
        writes = (given <= position) & (position < limits)
        ids = ids.at[:, position].set(jnp.where(writes, token, ids[:, position]))
        return position, ids, jnp.where(writes & (token == end_id), position + 1, limits), cache

    start = jnp.min(given, where=given > 0, initial=ids.shape[1]) - 1, ids, limits, cache
    _, ids, lengths, _ = jax.lax.while_loop(lambda carry: carry[0] + 1 < carry[2].max(), advance, start)
    return ids, lengths
