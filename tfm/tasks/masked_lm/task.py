"""Masked LM and next-sentence prediction, as the training loop sees them, and the first weights for those."""

import math
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfm.data.datasets.counted_vectors import TokenVectors, counted_vectors
from tfm.data.datasets.masking import MaskedBatch, MaskedRows
from tfm.models.bert import Bert, BertConfig, init_bert, trained_heads
from tfm.models.flops import stack_flops, vocabulary_flops
from tfm.runtime.devices import Params
from tfm.tasks.masked_lm.loss import bert_scores, bert_sums, bert_weights
from tfm.tasks.pretraining.first_heads import (
    aim_at_like_tokens,
    aim_at_neighbours,
    can_aim_at_neighbours,
    has_stock,
    neighbour_heads,
    still_features,
    sublayers,
)
from tfm.training.evaluation import Sums
from tfm.training.task import Measure, Task

LENGTH, NOISE = 0.57, 0.3  # of a token's first vector, and the random share that is added to it
MATCH_SCORE = 6  # of a token with a copy of itself


@dataclass(frozen=True)
class MaskedLMTask(Task):
    module: Bert
    train: MaskedRows
    valid: MaskedRows
    nsp: bool
    head_start: bool = False

    @property
    def row_flops(self) -> float:
        config, length = self.module.config, self.train.row_tokens
        return stack_flops(config, config.layers, length) + vocabulary_flops(config, self.train.rate * length)

    def rematerialised(self) -> Task:
        return replace(self, module=self.module.clone(remat=True))

    def init(self, key: Array) -> Params:
        config = self.module.config
        params = init_bert(self.module, key, trained_heads(self.nsp))
        # The output starts at the tokens' frequencies, which the first hundreds of steps would go to learning.
        counts = self.train.examples.corpus.counts
        counts = np.pad(counts, (0, config.vocab_size - len(counts)))
        params["params"]["masked_lm"]["bias"] = jnp.asarray(np.log((counts + 1) / (counts + 1).mean()), jnp.float32)
        if can_aim_at_neighbours(config):
            # From random weights, masked LM sits on a plateau until some heads find the neighbouring tokens.
            for attention in sublayers(params["params"]["encoder"], "self_attention"):
                aim_at_neighbours(attention, config)
        return params

    def give_head_start(self, params: Params) -> Params:
        if not self.head_start:
            return params
        config = self.module.config
        return with_head_start(params, config, counted_vectors(self.train.examples.corpus, config.width))

    def weights(self, batch: MaskedBatch) -> Sums:
        return bert_weights(batch)

    def sums(self, params: Params, batch: MaskedBatch, training: bool) -> Sums:
        return bert_sums(self.module, self.nsp, params, batch, jnp.asarray(batch.seeds) if training else None)

    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        return bert_scores(measure())


def with_head_start(params: Params, config: BertConfig, vectors: TokenVectors) -> Params:
    """First weights that spare a small BERT the slowest part of its learning.

    Tokens start at their counted `vectors`, and masked LM's head starts by guessing tokens like the state.
    The heads that do not look at neighbours look for tokens like their own.
    """
    weights = jax.tree.map(jnp.asarray, params["params"])  # a copy, to write in
    drawn = weights["embedding"]["table"] / weights["embedding"]["table"].std()
    noise = np.where(vectors.any(axis=1, keepdims=True), NOISE, 1) * drawn
    weights["embedding"]["table"] = LENGTH / math.sqrt(config.width) * (vectors + noise)
    weights["masked_lm"]["transform"]["kernel"] += jnp.eye(config.width)

    rng = np.random.default_rng(0)
    for number in range(config.layers):
        block = weights["encoder"].get(f"layer_{number}")
        if has_stock(block, "self_attention"):
            features = still_features(config.of_block(number))
            aim_at_like_tokens(block["self_attention"], ~neighbour_heads(config.heads), features, MATCH_SCORE, rng)
    return {"params": weights}
