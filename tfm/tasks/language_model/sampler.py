"""Samples what follows a GPT's token ids, compiled for a few shapes only."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfm.config import Config, option
from tfm.data.datasets.windows import power_of_two
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.decoding.cache import empty_cache, following, so_far
from tfm.decoding.sampling import sample
from tfm.inference.batching import ByRows
from tfm.inference.buckets import length_buckets
from tfm.inference.own_block import can_cache
from tfm.models.gpt import Gpt
from tfm.runtime.devices import Params, replicated


@dataclass(frozen=True, kw_only=True)
class SamplingConfig(Config):
    temperature: float = option(1.0, "Divides the logits; 0 is greedy.", least=0)
    top_k: int | None = option(None, "Draw from this many of the likeliest tokens; 0 for all.", least=0)
    top_p: float = option(1.0, "Draw from the likeliest tokens that make up this share.", above=0, most=1)
    max_tokens: int = option(50, "The most tokens to add to a prompt.", least=1)
    seed: int = option(0, "With a prompt's line number, it decides the draws.", least=0, below=2**32)
    batch_size: int = option(32, "Prompts continued together on each device.", least=1, most=4096)


def continuations(
    module: Gpt,
    params: Params,
    tokenizer: BytePairs,
    length: int,
    prompts: list[list[int]],
    first: int,
    config: SamplingConfig,
) -> list[list[int]]:
    """The ids after each prompt, less the end token. `first` is the number of the first prompt.

    The model takes `length` tokens. A text that outgrows them goes on from its last half.
    """
    cached = can_cache(module)
    texts, params = [prompt or [tokenizer.end_id] for prompt in prompts], replicated(params)
    written: list[list[int]] = [[] for _ in prompts]
    choice = config.temperature, config.top_k, config.top_p
    while going := [n for n, ids in enumerate(written) if len(ids) < config.max_tokens and tokenizer.end_id not in ids]:
        contexts = [(texts[n] + written[n])[-length // 2 :] if written[n] else texts[n][1 - length :] for n in going]
        for members, tokens in length_buckets(contexts, config.batch_size * jax.local_device_count(), length):
            lines, given = [going[member] for member in members], tokens.segment_ids.sum(axis=1)
            wanted, seeds = np.zeros(len(given), np.int32), np.zeros((len(given), 3), np.uint32)
            wanted[: len(lines)] = [min(config.max_tokens - len(written[n]), length) for n in lines]
            seeds[: len(lines)] = [[config.seed, first + n, len(written[n])] for n in lines]
            capacity = min(length, power_of_two(tokens.ids.shape[1] + config.max_tokens))
            rows = tokens.ids, given, np.minimum(given + wanted, capacity).astype(np.int32), seeds
            ids, ends = _sample(module, cached, len(tokenizer), tokenizer.end_id, capacity, choice, params, rows)
            for row, n in enumerate(lines):
                written[n] += ids[row, given[row] : ends[row]].tolist()
    return [[id for id in ids if id != tokenizer.end_id] for ids in written]


@partial(ByRows, fixed=6)
def _sample(
    module: Gpt, cached: bool, pieces: int, end_id: int, capacity: int, choice: Any, params: Params, rows: Any
) -> Any:
    def step(ids: Array, position: Array, cache: Any) -> tuple[Array, Any]:
        logits, cache = module.bind(params).read(*following(cache, ids[:, None], position))
        return logits[:, 0, :pieces], cache

    def reread(ids: Array, position: Array, written: Array) -> tuple[Array, Array]:
        model, tokens = module.bind(params), so_far(written, ids, position)
        return model.embedding.logits(model.decode(tokens)[:, position])[:, :pieces], tokens.ids

    def key(numbers: Array) -> Array:
        seed, line, written = numbers
        return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), line), written)

    prompts, given, limits, seeds = rows
    ids = jnp.pad(prompts, ((0, 0), (0, capacity - prompts.shape[1])))
    options = dict(zip(("temperature", "top_k", "top_p"), choice, strict=True))
    if not cached:
        return sample(reread, ids, ids, given, limits, jax.vmap(key)(seeds), end_id=end_id, **options)
    empty = empty_cache(module.config, module.config.layers, len(ids), capacity, module.dtype)
    _, cache = module.bind(params).read(*following(empty, prompts, 0))
    return sample(step, cache, ids, given, limits, jax.vmap(key)(seeds), end_id=end_id, **options)
