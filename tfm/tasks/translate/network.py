"""A translator's network: ids in, hypotheses or scores out. This one is JAX's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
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

IdPair = tuple[list[int], list[int]]
ALIGNED_AT_ONCE = 8  # on each device, which holds the weights of all their heads


@dataclass(frozen=True, eq=False)
class SearchNetwork(Network):
    tokenizer: TranslatorTokenizer  # for the ids that start and end a translation, and those that it never has
    shortlist: Shortlist | None = None

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.module, self.tokenizer, self.limits, self.shortlist)

    @cached_property
    def unknown_ids(self) -> set[int]:
        return set(self.tokenizer.ids_of("unknown"))

    @property
    def files(self) -> list[Any]:
        return [self.shortlist] if self.shortlist else []

    def search(self, sources: list[list[int]], config: SearchConfig) -> list[Hypotheses]:
        return self.searcher(self.params, sources, config)

    def score(self, pairs: Sequence[IdPair], batch_size: int) -> list[Score]:
        """Each pair is the ids of a source and of its target, with their end tokens."""
        require_batch_size(batch_size)
        params, sums = replicated(self.params), np.zeros(len(pairs))
        for members, (source, labels) in self._batches(pairs, batch_size):
            found = _target_log_probabilities(self.searcher.module, self.tokenizer.start_id, params, (source, labels))
            sums[members] = np.where(labels.segment_ids > 0, found, 0)[: len(members)].sum(axis=1, dtype=np.float64)
        return [as_score(total, len(target)) for total, (_, target) in zip(sums, pairs, strict=True)]

    def attention(self, pairs: Sequence[IdPair]) -> list[Float[np.ndarray, "target source"]]:
        """Where the decoder looks in the source as it writes each token of the target, over all its heads."""
        found: dict[int, np.ndarray] = {}
        for members, rows in self._batches(pairs, ALIGNED_AT_ONCE):
            weights = _cross_attention(self.module, self.tokenizer.start_id, replicated(self.params), rows)
            found.update(zip(members, weights, strict=False))
        return [found[number][: len(target), : len(source)] for number, (source, target) in enumerate(pairs)]

    def _batches(self, pairs: Sequence[IdPair], size: int) -> Iterator[tuple[list[int], tuple[Tokens, Tokens]]]:
        """Of sources and labels, after the numbers of their pairs."""
        longer = [max(pair, key=len) for pair in pairs]
        for members, like in length_buckets(longer, size * jax.local_device_count(), self.module.config.max_length):
            rows, length = like.ids.shape
            chosen = [pairs[member] for member in members] + [([], [])] * (rows - len(members))
            sources, labels = zip(*chosen, strict=True)
            yield members, (Tokens.pad(sources, length), Tokens.pad(labels, length))


@partial(ByRows, fixed=2)
def _cross_attention(
    module: Seq2Seq, start_id: int, params: Params, rows: tuple[Tokens, Tokens]
) -> Float[Array, "batch target source"]:
    """Zeros if a user's own block has no such attention."""
    source, labels = rows
    _, sown = module.apply(params, source, _shifted(labels, start_id), mutable="intermediates")
    layers = [calls[0] for path, calls in flatten_dict(sown).items() if path[-2:] == ("cross_attention", "weights")]
    return sum((weights.mean(axis=1) for weights in layers), jnp.zeros((*labels.ids.shape, source.ids.shape[1])))


def _shifted(labels: Tokens, start_id: int) -> Tokens:
    """What the decoder reads as it writes them."""
    return labels._replace(ids=jnp.pad(labels.ids[:, :-1], ((0, 0), (1, 0)), constant_values=start_id))


@partial(ByRows, fixed=2)
def _target_log_probabilities(
    module: Seq2Seq, start_id: int, params: Params, rows: tuple[Tokens, Tokens]
) -> Float[Array, "batch length"]:
    source, labels = rows
    model = module.bind(params)
    states = model.decode(_shifted(labels, start_id), model.encode(source))
    return of_labels(partial(module.apply, params, method="logits"), states, labels.ids)
