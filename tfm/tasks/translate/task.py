"""Translation as the training loop sees it."""

from dataclasses import dataclass, replace
from functools import partial

import jax.numpy as jnp
from jaxtyping import Array

from tfm.data.datasets.bitext import PairBatch, PairRows
from tfm.data.readers.pairs import Pair
from tfm.inference.translator import Translator
from tfm.layers.auxiliary import AUXILIARY, LOSSES, auxiliary_sums, auxiliary_weights
from tfm.metrics.translation import score
from tfm.models.flops import stack_flops, vocabulary_flops
from tfm.models.seq2seq import Seq2Seq, init_seq2seq
from tfm.runtime import cluster
from tfm.runtime.devices import Params
from tfm.training.evaluation import Sums
from tfm.training.task import Measure, Task

METRICS = ("loss", "bleu", "chrf")
OF_ENCODER, OF_DECODER = f"encoder_{AUXILIARY}", f"decoder_{AUXILIARY}"


@dataclass(frozen=True)
class TranslationTask(Task):
    module: Seq2Seq
    label_smoothing: float
    train: PairRows
    valid: PairRows
    valid_pairs: list[Pair]
    translator: Translator

    @property
    def row_flops(self) -> float:
        config, source, target = self.module.config, self.train.source_length, self.train.row_tokens
        decoder = stack_flops(config, config.decoder_depth, target, source)
        return stack_flops(config, config.layers, source) + decoder + vocabulary_flops(config, target)

    def rematerialised(self) -> Task:
        return replace(self, module=self.module.clone(remat=True))

    def init(self, key: Array) -> Params:
        return init_seq2seq(self.module, key)

    def weights(self, batch: PairBatch) -> Sums:
        weights = {"loss": jnp.sum(batch.target.segment_ids > 0)}
        return weights | auxiliary_weights(batch.source, OF_ENCODER) | auxiliary_weights(batch.target, OF_DECODER)

    def sums(self, params: Params, batch: PairBatch, training: bool) -> Sums:
        seeds = jnp.asarray(batch.seeds) if training else None
        smoothing = self.label_smoothing if training else 0.0
        model = self.module.bind(params, mutable=LOSSES)
        sums = {"loss": model.loss(batch.source, batch.target, jnp.asarray(batch.labels), smoothing, seeds)}
        sums |= auxiliary_sums(model.encoder, batch.source, OF_ENCODER)
        sums |= auxiliary_sums(model.decoder, batch.target, OF_DECODER)
        return sums

    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        sources, references = zip(*self.valid_pairs, strict=True)
        scores = score(cluster.shared(partial(self.translator._greedy, params), sources), references)
        return {"loss": measure()["loss"], "bleu": scores["bleu"], "chrf": scores["chrf"]}
