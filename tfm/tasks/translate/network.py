"""A translator's network: ids in, hypotheses or scores out. This one is JAX's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfm.data.datasets.shortlist import Shortlist
from tfm.data.tokenizers.protocol import TranslatorTokenizer
from tfm.decoding.search import Hypotheses
from tfm.inference.batching import ByRows, length_buckets, require_batch_size
from tfm.inference.network import Network
from tfm.inference.scoring import Score, as_score, of_labels
from tfm.models.seq2seq import Seq2Seq
from tfm.runtime.devices import Params, replicated
from tfm.tasks.translate.searcher import SearchConfig, Searcher
from tfm.tokens import Tokens


@dataclass(frozen=True, eq=False)
class SearchNetwork(Network):
    tokenizer: TranslatorTokenizer  # for the ids that start and end a translation, and those that it never has
    shortlist: Shortlist | None = None

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.module, self.tokenizer, self.limits, self.shortlist)

    @property
    def files(self) -> list[Any]:
        return [self.shortlist] if self.shortlist else []

    def search(self, sources: list[list[int]], config: SearchConfig) -> list[Hypotheses]:
        return self.searcher(self.params, sources, config)

    def score(self, pairs: Sequence[tuple[list[int], list[int]]], batch_size: int) -> list[Score]:
        """Each pair is the ids of a source and of its target, with their end tokens."""
        require_batch_size(batch_size)
        module, params, sums = self.searcher.module, replicated(self.params), np.zeros(len(pairs))
        longer = [max(pair, key=len) for pair in pairs]
        for members, like in length_buckets(longer, batch_size * jax.local_device_count(), module.config.max_length):
            rows, length = like.ids.shape
            chosen = [pairs[member] for member in members] + [([], [])] * (rows - len(members))
            source, labels = (Tokens.pad(side, length) for side in zip(*chosen, strict=True))
            found = _target_log_probabilities(module, self.tokenizer.start_id, params, (source, labels))
            sums[members] = np.where(labels.segment_ids > 0, found, 0)[: len(members)].sum(axis=1, dtype=np.float64)
        return [as_score(total, len(target)) for total, (_, target) in zip(sums, pairs, strict=True)]


@partial(ByRows, fixed=2)
def _target_log_probabilities(
    module: Seq2Seq, start_id: int, params: Params, rows: tuple[Tokens, Tokens]
) -> Float[Array, "batch length"]:
    source, labels = rows
    model = module.bind(params)
    shifted = jnp.pad(labels.ids[:, :-1], ((0, 0), (1, 0)), constant_values=start_id)
    states = model.decode(labels._replace(ids=shifted), model.encode(source))
    return of_labels(partial(module.apply, params, method="logits"), states, labels.ids)
