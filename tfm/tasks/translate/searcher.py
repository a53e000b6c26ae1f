"""Runs a search over a translator's token ids, compiled for a few shapes only."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from tfm.config import Config, option
from tfm.data.buckets import length_buckets
from tfm.data.tokenizer import Tokenizer
from tfm.decoding.search import Hypotheses, beam_search, greedy_search
from tfm.devices import ByRows, replicated
from tfm.errors import UserError
from tfm.models.seq2seq import Seq2Seq
from tfm.tokens import Tokens
from tfm.training.task import Params


@dataclass(frozen=True, kw_only=True)
class SearchConfig(Config):
    beam: int = option(4, "Hypotheses kept for each sentence; 1 is greedy.", least=1, most=256)
    n_best: int = option(1, "Translations given for each line.", least=1)
    length_penalty: float = option(1.0, "Rank by log-probability / length ** this.", least=-10, most=10)
    batch_size: int = option(32, "Sentences decoded together.", least=1, most=4096)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_best > self.beam:
            raise UserError(f"--n-best {self.n_best} is above --beam {self.beam}; raise --beam")


class Limits(NamedTuple):
    """What the training pairs were like."""

    longest_source: int  # in tokens, with </s>
    length_ratio: float  # target tokens for each source token


class Searcher:
    def __init__(self, module: Seq2Seq, tokenizer: Tokenizer, limits: Limits) -> None:
        self.module, self.tokenizer, self.limits = module, tokenizer, limits
        self._never = np.zeros(len(tokenizer), bool)
        self._never[tokenizer.ids_of("control", "unknown")] = True
        self._never[tokenizer.end_id] = False
        self.compiled = ByRows(self._search_rows, fixed=1)

    def __call__(self, params: Params, sources: list[list[int]], config: SearchConfig) -> list[Hypotheses]:
        """Each source's hypotheses, without the batch axis."""
        found, params = {}, replicated(params)
        for members, source in length_buckets(sources, config.batch_size, self.module.config.max_length):
            limits = np.array([n and self._limit(n) for n in source.segment_ids.sum(axis=1)], np.int32)
            batch = self.compiled(config, params, (source, limits))
            found.update({index: Hypotheses(*(x[row] for x in batch)) for row, index in enumerate(members)})
        return [found[index] for index in range(len(sources))]

    def _search_rows(self, config: SearchConfig, params: Params, rows: tuple[Tokens, Array]) -> Hypotheses:
        return self._search(params, *rows, config)

    def _limit(self, source_length: int) -> int:
        """The most tokens in a translation. It depends on its own source alone, not on the rest of the batch."""
        limit = math.ceil(2 * max(1.0, self.limits.length_ratio) * source_length) + 10
        return min(limit, self.module.config.max_length)

    def _search(
        self, params: Params, source: Tokens, limits: Int[Array, " batch"], config: SearchConfig, watch: Any = None
    ) -> Hypotheses:
        model = self.module.bind(params)
        memory = model.encode(source)

        def step(ids: Array, position: Array, cache: Any) -> tuple[Array, Any]:
            logits, cache = self.module.bind(params).step(ids, position, cache, memory)
            return jnp.where(self._never, -jnp.inf, jax.nn.log_softmax(logits)), cache

        length = self._limit(source.ids.shape[1])
        cache = model.empty_cache(len(limits) * config.beam, length)
        shared: dict[str, Any] = {"start_id": self.tokenizer.start_id, "end_id": self.tokenizer.end_id}
        shared |= {"length": length, "length_penalty": config.length_penalty}
        if config.beam == 1:
            return greedy_search(step, cache, limits, **shared)
        return beam_search(step, cache, limits, beam=config.beam, n_best=config.n_best, watch=watch, **shared)
