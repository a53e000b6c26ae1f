"""What transformers' translators share: where their logits' table is, and what their folders say of a search."""

from functools import partial
from typing import Any

import numpy as np

from tfm.data.readers.text import read_json
from tfm.data.tokenizers.kinds import ForTranslators
from tfm.data.tokenizers.protocol import TranslatorTokenizer
from tfm.interop.huggingface.layout import (
    CONFIG,
    GENERATION_CONFIG,
    TABLE,
    Fields,
    Layout,
    Published,
    unsupported,
    write_json,
)
from tfm.interop.huggingface.weights import Tensors
from tfm.layers.config import TransformerConfig
from tfm.models.seq2seq import Seq2Seq, Seq2SeqConfig, init_seq2seq
from tfm.runtime.devices import Params
from tfm.runtime.paths import Path
from tfm.runtime.traces import shapes_of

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
        init = partial(init_seq2seq, Seq2Seq(config))
        return shapes_of(init, identity=init)["params"]

    def fitted(self, config: Any, saved: Fields, tensors: Tensors) -> Any:
        """A config may say that two tables are one when they are not, and transformers then goes by the tensors."""
        if OUTPUT not in tensors:
            return config.updated({"tied_output": saved.get("tie_word_embeddings") is not False})
        others = map(self.spelling, (self.names(config)[TABLE], *self.tied))
        return config.updated({"tied_output": np.array_equal(tensors[OUTPUT], tensors.take(*others))})

    def completed(self, model: Published, folder: Path, tokenizer_class: str, tensors: Tensors) -> Published:
        file = folder / GENERATION_CONFIG if (folder / GENERATION_CONFIG).exists() else folder / CONFIG
        tokenizer = self.searching(ForTranslators.load(folder, tokenizer_class), file)
        _require_our_search(read_json(file), tokenizer, self.first_token(tokenizer), file)
        return model._replace(tokenizer=tokenizer, prefix=self.prefix(read_json(folder / CONFIG)))

    def searching(self, tokenizer: Any, file: Path) -> Any:
        """The tokenizer, with what it takes from the settings of their search."""
        return tokenizer

    def first_token(self, tokenizer: Any) -> Fields:
        """The setting of their search that forces one."""
        return {}

    def prefix(self, saved: Fields) -> str | None:
        return saved.get("prefix") or ""

    def obstacles(self, config: TransformerConfig) -> list[str]:
        return super().obstacles(config.updated({"tied_output": True}))

    def more_fields(self, model: Published, params: Params) -> Fields:
        fields = super().more_fields(model, params) | _first_and_last(model.tokenizer)
        fields["forced_eos_token_id"] = model.tokenizer.end_id
        return fields | ({"prefix": model.prefix} if model.prefix else {})

    def write_more_files(self, folder: Path, model: Published) -> None:
        pad_id = model.tokenizer.pad_id
        search = {"pad_token_id": pad_id, "bad_words_ids": [[pad_id]], "max_length": model.length}
        tokens = _first_and_last(model.tokenizer) | self.first_token(model.tokenizer)
        write_json(folder / GENERATION_CONFIG, tokens | search)


def _first_and_last(tokenizer: TranslatorTokenizer) -> Fields:
    return {"decoder_start_token_id": tokenizer.start_id, "eos_token_id": tokenizer.end_id}


def _require_our_search(saved: Fields, tokenizer: Any, first_token: Fields, where: object) -> None:
    """`saved` is a config.json or a generation_config.json. The user chooses the beam and length penalty."""
    our_rules = {"forced_eos_token_id": tokenizer.end_id, "bad_words_ids": [[tokenizer.pad_id]]} | first_token
    for name, value in (_NO_RULES | _first_and_last(tokenizer) | our_rules).items():
        if saved.get(name) not in (None, value, [value]):
            raise unsupported(where, name, saved[name])
