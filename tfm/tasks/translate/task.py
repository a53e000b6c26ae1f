"""Translation as the training loop sees it, and the first weights for that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfm.data.datasets.bitext import PairBatch, PairRows
from tfm.data.datasets.counted_vectors import TokenVectors, bilingual_vectors
from tfm.data.readers.pairs import Pair
from tfm.layers.auxiliary import AUXILIARY, LOSSES, auxiliary_sums, auxiliary_weights
from tfm.layers.dropout import Seeds, dropout
from tfm.metrics.texts import score
from tfm.models.flops import stack_flops, vocabulary_flops
from tfm.models.seq2seq import Seq2Seq, Seq2SeqConfig, init_seq2seq
from tfm.runtime import cluster
from tfm.runtime.devices import Params, replicated
from tfm.tasks.pretraining.first_heads import aim_at_like_tokens, aim_at_neighbours, can_aim_at_neighbours, sublayers
from tfm.tasks.translate.network import SearchConfig
from tfm.tasks.translate.presets import TranslationConfig
from tfm.tasks.translate.searcher import Searcher
from tfm.tasks.translate.segmenting import Segmenter
from tfm.tasks.translate.translations import of_parts, search_parts
from tfm.tokens import Tokens
from tfm.training.evaluation import Sums
from tfm.training.task import Measure, Task

METRICS = ("loss", "bleu", "chrf")
OF_ENCODER, OF_DECODER = f"encoder_{AUXILIARY}", f"decoder_{AUXILIARY}"
LENGTH = 0.7  # of a piece's first vector
QUIET = 0.3  # what is left of the random weights, which would drown the rest
MATCH_SCORE = 3  # of a target piece with its translation in the source


@dataclass(frozen=True)
class TranslationTask(Task):
    module: Seq2Seq
    options: TranslationConfig
    train: PairRows
    valid: PairRows
    valid_pairs: list[Pair]
    segmenter: Segmenter
    searcher: Searcher  # over the plain module, as a loaded model has it

    @property
    def row_flops(self) -> float:
        config, source, target = self.module.config, self.train.source_length, self.train.row_tokens
        decoder = stack_flops(config, config.decoder_depth, target, source)
        return stack_flops(config, config.layers, source) + decoder + vocabulary_flops(config, target)

    def rematerialised(self) -> Task:
        return replace(self, module=self.module.clone(remat=True))

    def init(self, key: Array) -> Params:
        return init_seq2seq(self.module, key)

    def give_head_start(self, params: Params) -> Params:
        if not self.options.head_start:
            return params
        config = self.module.config
        return with_head_start(params, config, bilingual_vectors(self.train, config.vocab_size, config.width))

    def weights(self, batch: PairBatch) -> Sums:
        weights = {"loss": jnp.sum(batch.target.segment_ids > 0)}
        return weights | auxiliary_weights(batch.source, OF_ENCODER) | auxiliary_weights(batch.target, OF_DECODER)

    def sums(self, params: Params, batch: PairBatch, training: bool) -> Sums:
        seeds = jnp.asarray(batch.seeds) if training else None
        smoothing = self.options.label_smoothing if training else 0.0
        source = self._without_some_words(batch.source, seeds, "source words")
        target = self._without_some_words(batch.target, seeds, "target words")
        model = self.module.bind(params, mutable=LOSSES)
        sums = {"loss": model.loss(source, target, jnp.asarray(batch.labels), smoothing, seeds)}
        sums |= auxiliary_sums(model.encoder, batch.source, OF_ENCODER)
        sums |= auxiliary_sums(model.decoder, batch.target, OF_DECODER)
        return sums

    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        sources, references = zip(*self.valid_pairs, strict=True)
        scores = score(cluster.shared(partial(self._greedy, params), sources), references)
        return {"loss": measure()["loss"], "bleu": scores["bleu"], "chrf": scores["chrf"]}

    def _greedy(self, params: Params, lines: Sequence[str]) -> list[str]:
        search = partial(self.searcher, replicated(params))
        config = SearchConfig(beam=1, batch_size=64)
        found = search_parts(search, self.segmenter(lines), config)
        return [of_parts(parts, self.segmenter.tokenizer, config)[0].text for parts in found]

    def _without_some_words(self, tokens: Tokens, seeds: Seeds | None, site: str) -> Tokens:
        """Word dropout: the model reads <unk> for some pieces, and cannot lean on any one of them."""
        if seeds is None or not self.options.word_dropout:
            return tokens
        (unknown_id,) = self.segmenter.tokenizer.ids_of("unknown")
        is_kept = dropout(jnp.ones(tokens.ids.shape), self.options.word_dropout, seeds, (site,)) > 0
        if self.train.copying:  # a mark that is hidden could not be copied
            is_kept |= jnp.isin(tokens.ids, jnp.array(self.train.copying.mark_ids))
        return tokens._replace(ids=jnp.where(is_kept, tokens.ids, unknown_id))


def with_head_start(params: Params, config: Seq2SeqConfig, vectors: TokenVectors) -> Params:
    """First weights under which a translator is near to going word by word.

    A piece starts near its translations, so cross-attention that copies a source piece makes those likely.
    """
    weights = jax.tree.map(jnp.asarray, params["params"])  # a copy, to write in
    weights["embedding"]["table"] = jnp.asarray(LENGTH / math.sqrt(config.width) * vectors)

    for stack in "encoder", "decoder":
        for feed_forward in sublayers(weights[stack], "feed_forward"):
            feed_forward["contract"]["kernel"] *= QUIET
        for attention in sublayers(weights[stack], "self_attention"):
            attention["output"]["kernel"] *= QUIET
            if can_aim_at_neighbours(config):
                attention["query"]["kernel"] *= QUIET
                attention["key"]["kernel"] *= QUIET
                aim_at_neighbours(attention, config, causal=stack == "decoder")

    rng = np.random.default_rng(0)
    for attention in sublayers(weights["decoder"], "cross_attention"):
        aim_at_like_tokens(attention, np.ones(config.heads, bool), np.ones(config.head_width, bool), MATCH_SCORE, rng)
    return {"params": weights}
