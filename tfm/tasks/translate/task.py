"""Translation as the training loop sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tfm.data.datasets.bitext import PairBatch, PairRows
from tfm.data.datasets.counted_vectors import bilingual_vectors
from tfm.data.readers.pairs import Pair
from tfm.layers.auxiliary import AUXILIARY, LOSSES, auxiliary_sums, auxiliary_weights
from tfm.layers.dropout import Seeds, dropout
from tfm.metrics.translation import score
from tfm.models.flops import stack_flops, vocabulary_flops
from tfm.models.seq2seq import Seq2Seq, init_seq2seq
from tfm.runtime import cluster
from tfm.runtime.devices import Params
from tfm.tasks.translate.head_start import with_head_start
from tfm.tasks.translate.presets import TranslationConfig
from tfm.tasks.translate.searcher import SearchConfig, Searcher
from tfm.tasks.translate.segmenting import Segmenter
from tfm.tasks.translate.translations import translate_parts
from tfm.tokens import Tokens
from tfm.training.evaluation import Sums
from tfm.training.task import Measure, Task

METRICS = ("loss", "bleu", "chrf")
OF_ENCODER, OF_DECODER = f"encoder_{AUXILIARY}", f"decoder_{AUXILIARY}"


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
        search = partial(self.searcher, jax.device_put(params, jax.local_devices()[0]))
        config = SearchConfig(beam=1, batch_size=64)
        return [
            best.text for (best,) in translate_parts(search, self.segmenter(lines), self.segmenter.tokenizer, config)
        ]

    def _without_some_words(self, tokens: Tokens, seeds: Seeds | None, site: str) -> Tokens:
        """Word dropout: the model reads <unk> for some pieces, and cannot lean on any one of them."""
        if seeds is None or not self.options.word_dropout:
            return tokens
        (unknown_id,) = self.segmenter.tokenizer.ids_of("unknown")
        is_kept = dropout(jnp.ones(tokens.ids.shape), self.options.word_dropout, seeds, (site,)) > 0
        return tokens._replace(ids=jnp.where(is_kept, tokens.ids, unknown_id))
