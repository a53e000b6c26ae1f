"""Samples what follows a GPT's token ids, compiled for a few shapes only."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

from tfm.config import Config, option
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.decoding.cache import empty_cache, following, so_far
from tfm.decoding.sampling import Choice, sample
from tfm.inference.batching import ByRows
from tfm.inference.buckets import Buckets
from tfm.inference.own_block import can_cache
from tfm.models.gpt import Gpt
from tfm.runtime.devices import Params, replicated


@dataclass(frozen=True, kw_only=True)
class SamplingConfig(Config):
    temperature: float = option(1.0, "Divides the logits; 0 is greedy.", least=0, most=1e30)
    top_k: int | None = option(None, "Draw from this many of the likeliest tokens; 0 for all.", least=0)
    top_p: float = option(1.0, "Draw from the likeliest tokens that make up this share.", above=0, most=1)
    max_tokens: int = option(50, "The most tokens to add to a prompt.", least=1)
    seed: int = option(0, "With a prompt's line number, it decides the draws.", least=0, below=2**32)
    batch_size: int = option(32, "Prompts continued together on each device.", least=1, most=4096)


class Rows(NamedTuple):
    prompts: Int[Any, "rows length"]
    given: Int[Any, " rows"]  # the length of each prompt
    limits: Int[Any, " rows"]  # and of what it may grow to
    seeds: UInt32[Any, "rows 3"]


@dataclass(frozen=True)
class Sampler:
    module: Gpt
    params: Params
    tokenizer: BytePairs
    buckets: Buckets  # up to the tokens that the model takes

    def __call__(self, prompts: list[list[int]], numbers: Sequence[int], config: SamplingConfig) -> list[list[int]]:
        """The ids after each prompt, less the end token. The seed and a prompt's number decide its draws.

        A text that outgrows the model goes on from its last half.
        """
        length, end, most = self.buckets.longest, self.tokenizer.end_id, config.max_tokens
        texts, params = [prompt or [end] for prompt in prompts], replicated(self.params)
        written: list[list[int]] = [[] for _ in prompts]
        while going := [n for n, ids in enumerate(written) if len(ids) < most and end not in ids]:
            contexts = [(texts[n] + written[n])[-length // 2 if written[n] else 1 - length :] for n in going]
            for members, tokens in self.buckets.batches(contexts, config.batch_size * jax.local_device_count()):
                lines, given = [going[member] for member in members], tokens.segment_ids.sum(axis=1)
                wanted, seeds = np.zeros(len(given), np.int32), np.zeros((len(given), 3), np.uint32)
                wanted[: len(lines)] = [min(most - len(written[n]), length) for n in lines]
                seeds[: len(lines)] = [[config.seed, numbers[n], len(written[n])] for n in lines]
                capacity = self.buckets.fitting(tokens.ids.shape[1] + most)
                limits = np.minimum(given + wanted, capacity).astype(np.int32)
                ids, ends = self._sampled(params, Rows(tokens.ids, given, limits, seeds), capacity, config)
                for row, n in enumerate(lines):
                    written[n] += ids[row, given[row] : ends[row]].tolist()
        return [[id for id in ids if id != end] for ids in written]

    def warm(self, config: SamplingConfig) -> None:
        """Compiles all the shapes of steady buckets, for up to the config's `max_tokens`."""
        params, fitting = replicated(self.params), self.buckets.fitting
        prompts = [[self.tokenizer.end_id] * length for length in self.buckets.lengths]
        for _, tokens in self.buckets.batches(prompts, config.batch_size * jax.local_device_count()):
            given, length = tokens.segment_ids.sum(axis=1), tokens.ids.shape[1]
            rows = Rows(tokens.ids, given, given.astype(np.int32), np.zeros((len(given), 3), np.uint32))
            for capacity in self.buckets.lengths:
                if fitting(length + 1) <= capacity <= fitting(length + config.max_tokens):
                    self._sampled(params, rows, capacity, config)

    def _sampled(self, params: Params, rows: Rows, capacity: int, config: SamplingConfig) -> Any:
        pieces, each = len(self.tokenizer), partial(np.full, len(rows.given))
        top_k = min(config.top_k or 0, pieces)
        choices = each(config.temperature, np.float32), each(top_k, np.int32), each(config.top_p, np.float32)
        fixed = self.module, can_cache(self.module), pieces, self.tokenizer.end_id, capacity
        return _sample(*fixed, params, (rows, choices))


@partial(ByRows, fixed=5)
def _sample(module: Gpt, cached: bool, pieces: int, end_id: int, capacity: int, params: Params, rows: Any) -> Any:
    def step(ids: Array, position: Array, cache: Any) -> tuple[Array, Any]:
        logits, cache = module.bind(params).read(*following(cache, ids[:, None], position))
        return logits[:, 0, :pieces], cache

    def reread(ids: Array, position: Array, written: Array) -> tuple[Array, Array]:
        model, tokens = module.bind(params), so_far(written, ids, position)
        return model.embedding.logits(model.decode(tokens)[:, position])[:, :pieces], tokens.ids

    def key(numbers: Array) -> Array:
        seed, line, written = numbers
        return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), line), written)

    (prompts, given, limits, seeds), choices = rows
    ids = jnp.pad(prompts, ((0, 0), (0, capacity - prompts.shape[1])))
    keys, choice = jax.vmap(key)(seeds), Choice(*(values[0] for values in choices))
    if not cached:
        return sample(reread, ids, ids, given, limits, keys, end_id, choice)
    empty = empty_cache(module.config, module.config.layers, len(ids), capacity, module.dtype)
    _, cache = module.bind(params).read(*following(empty, prompts, 0))
    return sample(step, cache, ids, given, limits, keys, end_id, choice)
