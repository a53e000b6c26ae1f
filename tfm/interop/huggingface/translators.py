"""What transformers' translators share: where their logits' table is, and what their folders say of a search."""

from typing import Any

import jax
import numpy as np

from tfm.data.tokenizers.protocol import TranslatorTokenizer
from tfm.interop.huggingface.layout import TABLE, Fields, Layout, unsupported
from tfm.interop.huggingface.weights import Tensors
from tfm.layers.config import TransformerConfig
from tfm.models.seq2seq import Seq2Seq, Seq2SeqConfig, init_seq2seq
from tfm.runtime.devices import Params

OUTPUT = "lm_head.weight"
# Rules of their search that ours lacks, with the values that turn them off.
_NO_RULES: Fields = {
    "forced_bos_token_id": None,
    "forced_decoder_ids": [],
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
    "sequence_bias": [],
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "repetition_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
    "min_length": 0,
    "min_new_tokens": 0,
}


class TranslatorLayout(Layout):
    task = "translate"
    config = Seq2SeqConfig

    def shapes(self, config: Any, tensors: Tensors) -> Params:
        return jax.eval_shape(lambda: init_seq2seq(Seq2Seq(config), jax.random.key(0)))["params"]

    def ties_output(self, saved: Fields, config: Seq2SeqConfig, tensors: Tensors) -> bool:
        """A config may say that two tables are one when they are not, and transformers then goes by the tensors."""
        if OUTPUT not in tensors:
            return saved.get("tie_word_embeddings") is not False
        others = map(self.spelling, (self.names(config)[TABLE], *self.tied))
        return np.array_equal(tensors[OUTPUT], tensors.take(*others))

    def obstacles(self, config: TransformerConfig) -> list[str]:
        return super().obstacles(config.updated({"tied_output": True}))


def require_our_search(saved: Fields, tokenizer: TranslatorTokenizer, where: object) -> None:
    """`saved` is a config.json or a generation_config.json. The user chooses the beam and length penalty."""
    start, end = tokenizer.start_id, tokenizer.end_id
    ours = {
        "decoder_start_token_id": start,
        "eos_token_id": end,
        "forced_eos_token_id": end,
        "bad_words_ids": [[start]],
    }
    for name, value in (_NO_RULES | ours).items():
        if saved.get(name) not in (None, value, [value]):
            raise unsupported(where, name, saved[name])
