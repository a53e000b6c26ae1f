"""The `SearchNetwork` that JAX runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float

from tfm.data.datasets.shortlist import Shortlist
from tfm.data.tokenizers.protocol import TranslatorTokenizer
from tfm.decoding.hypotheses import Hypotheses
from tfm.inference.batching import ByRows
from tfm.inference.jax_network import JaxNetwork, of_labels
from tfm.inference.network import require_batch_size
from tfm.inference.scoring import Score, as_score
from tfm.models.seq2seq import Seq2Seq
from tfm.runtime.devices import Params, replicated
from tfm.tasks.translate.network import IdPair, SearchConfig
from tfm.tasks.translate.searcher import Searcher
from tfm.tokens import Tokens

ALIGNED_AT_ONCE = 8  # on each device, which holds the weights of all their heads


@dataclass(frozen=True, eq=False)
class JaxSearchNetwork(JaxNetwork):
    tokenizer: TranslatorTokenizer
    shortlist: Shortlist | None = None

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.module, self.tokenizer, self.limits, self.shortlist, self.is_steady)

    def steady(self) -> Self:
        return replace(self, params=replicated(self.params), is_steady=True)

    def speaking(self, tokenizer: TranslatorTokenizer) -> Self:
        other = replace(self, tokenizer=tokenizer)
        vars(other)["searcher"] = self.searcher.speaking(tokenizer)  # where the property keeps it
        return other

    def warm(self, config: SearchConfig) -> None:
        self.searcher.warm(self.params, config)
        end = [self.tokenizer.end_id]
        self.attention([(end * length, end) for length in self.searcher.buckets.lengths])

    @property
    def has_shortlist(self) -> bool:
        return self.shortlist is not None

    @property
    def files(self) -> list[Any]:
        return [self.shortlist] if self.shortlist else []

    def search(self, sources: list[list[int]], config: SearchConfig) -> list[Hypotheses]:
        return self.searcher(self.params, sources, config)

    def score(self, pairs: Sequence[IdPair], batch_size: int) -> list[Score]:
        require_batch_size(batch_size)
        params, sums = replicated(self.params), np.zeros(len(pairs))
        for members, (source, labels) in self._batches(pairs, batch_size):
            found = _target_log_probabilities(self.searcher.module, self.tokenizer.start_id, params, (source, labels))
            sums[members] = np.where(labels.segment_ids > 0, found, 0)[: len(members)].sum(axis=1, dtype=np.float64)
        return [as_score(total, len(target)) for total, (_, target) in zip(sums, pairs, strict=True)]

    def attention(self, pairs: Sequence[IdPair]) -> list[Float[np.ndarray, "target source"]]:
        found: dict[int, np.ndarray] = {}
        for members, rows in self._batches(pairs, 1 if self.is_steady else ALIGNED_AT_ONCE):
            weights = _cross_attention(self.module, self.tokenizer.start_id, replicated(self.params), rows)
            found.update(zip(members, weights, strict=False))
        return [found[number][: len(target), : len(source)] for number, (source, target) in enumerate(pairs)]

    def _batches(self, pairs: Sequence[IdPair], size: int) -> Iterator[tuple[list[int], tuple[Tokens, Tokens]]]:
        """Of sources and labels, after the numbers of their pairs."""
        longer = [max(pair, key=len) for pair in pairs]
        for members, like in self.searcher.buckets.batches(longer, size * jax.local_device_count()):
            rows, length = like.ids.shape
            chosen = [pairs[member] for member in members] + [([], [])] * (rows - len(members))
            sources, labels = zip(*chosen, strict=True)
            yield members, (Tokens.pad(sources, length), Tokens.pad(labels, length))


@partial(ByRows, fixed=2)
def _cross_attention(
    module: Seq2Seq, start_id: int, params: Params, rows: tuple[Tokens, Tokens]
) -> Float[Array, "batch target source"]:
    """The mean of the heads of one block, which is all that CTranslate2 gives. Zeros if a user's own block has none."""
    source, labels = rows
    _, sown = module.apply(params, source, _shifted(labels, start_id), mutable="intermediates")
    path = "intermediates", "decoder", f"layer_{module.config.aligning_block}", "cross_attention", "weights"
    calls = flatten_dict(sown).get(path)
    return calls[0].mean(axis=1) if calls else jnp.zeros((*labels.ids.shape, source.ids.shape[1]))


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
