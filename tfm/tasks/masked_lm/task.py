"""Masked LM and next-sentence prediction, as the training loop sees them."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from tfm.data.datasets.masking import MaskedBatch, MaskedRows, Targets
from tfm.layers.positions import neighbour_biases
from tfm.models.bert import Bert, init_bert, trained_heads
from tfm.models.flops import stack_flops, vocabulary_flops
from tfm.training.task import Measure, Params, Sums, Task

METRICS = ("mlm_loss", "mlm_accuracy", "nsp_loss", "nsp_accuracy")


@dataclass(frozen=True)
class MaskedLMTask(Task):
    module: Bert
    train: MaskedRows
    valid: MaskedRows
    nsp: bool

    @property
    def losses(self) -> tuple[str, ...]:
        return ("mlm_loss", "nsp_loss") if self.nsp else ("mlm_loss",)

    @property
    def row_flops(self) -> float:
        config, length = self.module.config, self.train.row_tokens
        return stack_flops(config, config.layers, length) + vocabulary_flops(config, self.train.rate * length)

    def rematerialised(self) -> Task:
        return replace(self, module=self.module.clone(remat=True))

    def init(self, key: Array) -> Params:
        config, params = self.module.config, init_bert(self.module, key, trained_heads(self.nsp))
        # The output starts at the tokens' frequencies, which the first hundreds of steps would go to learning.
        counts = np.pad(
            self.train.examples.corpus.counts, (0, config.vocab_size - len(self.train.examples.corpus.counts))
        )
        params["params"]["masked_lm"]["bias"] = jnp.asarray(np.log((counts + 1) / (counts + 1).mean()), jnp.float32)
        if config.positions == "rope":
            # From random weights, masked LM sits on a plateau until some heads find the neighbouring tokens.
            biases = neighbour_biases(config.heads, config.head_width)
            for layer in params["params"]["encoder"].values():
                for name, bias in zip(("query", "key"), biases, strict=True):
                    if "self_attention" in layer:
                        layer["self_attention"][name]["bias"] = jnp.asarray(bias)
        return params

    def weights(self, batch: MaskedBatch) -> Sums:
        return {name: jnp.sum((batch.masks if name.startswith("mlm") else batch.pairs).valid) for name in METRICS}

    def sums(self, params: Params, batch: MaskedBatch, training: bool) -> Sums:
        model, masks, pairs = self.module.bind(params), batch.masks, batch.pairs
        seeds, indices = jnp.asarray(batch.seeds) if training else None, jnp.hstack([masks.indices, pairs.indices])
        states = model.features(batch.tokens, jnp.asarray(batch.type_ids), seeds, indices)
        masked, summaries = jnp.split(states, [masks.indices.shape[1]], axis=1)
        if training:
            sums = {"mlm_loss": model.token_loss(masked, masks.labels, jnp.asarray(masks.valid, jnp.float32))}
        else:
            sums = _scores("mlm", model.token_logits(masked), masks)
        return sums | (_scores("nsp", model.next_sentence_logits(summaries), pairs) if self.nsp else {})

    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        means = measure()
        return {name: means[name] for name in METRICS if name in means}


def _scores(name: str, logits: Array, questions: Targets) -> Sums:
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.asarray(questions.labels))
    right = logits.argmax(axis=-1) == questions.labels
    return {
        f"{name}_loss": jnp.sum(losses * questions.valid),
        f"{name}_accuracy": 100 * jnp.sum(right & questions.valid),
    }
