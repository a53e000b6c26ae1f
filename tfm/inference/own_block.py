"""Whether a user's block decodes as it was trained. It is trained on whole rows, and decodes a token at a time."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tfm.decoding.cache import empty_cache, following
from tfm.errors import UserError, first_line
from tfm.layers.block import Block
from tfm.models.gpt import Gpt
from tfm.models.seq2seq import Seq2Seq
from tfm.runs.own_parts import name_of
from tfm.runtime.console import say
from tfm.tokens import Tokens

TRIAL = Tokens.pad([[1, 2, 3]])
TOLERANCE = 0.01  # of the largest logit


@functools.cache
def can_cache(module: Seq2Seq | Gpt) -> bool:
    """Whether both ways agree on one layer of random weights. Refuses a block that fails when it is given a cache."""
    if module.block is Block:
        return True
    sizes = {"layers": 1, "decoder_layers": 1, "vocab_size": 8}
    model: Any = module.clone(config=module.config.updated(sizes), dtype=jnp.float32, remat=False)
    inputs = (TRIAL, TRIAL) if isinstance(model, Seq2Seq) else (TRIAL,)
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(model.init, jax.random.key(0), *inputs)["params"]

    def draw(like: jax.ShapeDtypeStruct) -> np.ndarray:
        return rng.normal(0, math.prod(like.shape[:-1]) ** -0.5, like.shape).astype(like.dtype)

    params = {"params": jax.tree.map(draw, shapes)}
    name = name_of(module.block)
    try:
        stepwise = np.asarray(jax.jit(functools.partial(_by_steps, model))(params))
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{name} cannot decode a token at a time ({first_line(error)}). Given a cache, its self-attention must "
            "attend to the keys and values of cache.extended((keys, values)), and return those"
        ) from error
    whole = np.asarray(jax.jit(model.apply)(params, *inputs))[0]
    agree = bool(np.abs(stepwise - whole).max() <= TOLERANCE * np.abs(whole).max())
    if not agree:
        say(f"{name} reads other tokens outside of attention, so each step of decoding reads its whole text again")
    return agree


def _by_steps(model: Any, params: Any) -> jax.Array:
    memory = [model.apply(params, TRIAL, method="encode")] if isinstance(model, Seq2Seq) else []

    def step(cache: Any, position: jax.Array) -> tuple[Any, jax.Array]:
        ids = jnp.asarray(TRIAL.ids)[:, position, None]
        logits, cache = model.apply(params, *following(cache, ids, position), *memory, method="read")
        return cache, logits[0, 0]

    length = TRIAL.ids.shape[1]
    return jax.lax.scan(step, empty_cache(model.config, 1, 1, length, model.dtype), jnp.arange(length))[1]
