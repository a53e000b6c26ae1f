"""M2M100 in transformers, whose class NLLB has too: a Marian with pre-norm, fairseq's sinusoids and language codes."""

from typing import Any

from tfm.data.readers.text import read_json
from tfm.data.tokenizers.multilingual import Multilingual
from tfm.interop.huggingface.layout import Fields, Names, unsupported
from tfm.interop.huggingface.marian import MarianLayout
from tfm.runtime.paths import Path


class M2M100Layout(MarianLayout):
    model_type = "m2m_100"
    architecture = "M2M100ForConditionalGeneration"
    tokenizer_class = "M2M100Tokenizer"
    defaults = MarianLayout.defaults | {"activation_function": "relu", "scale_embedding": True}
    only = {"tie_word_embeddings": True, "pad_token_id": 1}
    fixed = {"positions": "sinusoidal", "interleaved": False, "fairseq_sinusoids": True, "norm": "pre"}

    def names(self, config: Any) -> Names:
        norms = {f"{stack}/norm": f"model.{stack}.layer_norm" for stack in ("encoder", "decoder")}
        return {**super().names(config), **norms}

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        """Their defaults would drop attention's weights, and whole blocks, in training."""
        none = dict.fromkeys(("attention_dropout", "encoder_layerdrop", "decoder_layerdrop"), 0.0)
        return super().their_fields(config, pad_id) | none

    def searching(self, tokenizer: Any, file: Path) -> Any:
        """A forced first token names the language to write."""
        if not isinstance(tokenizer, Multilingual):
            raise unsupported(file.parent, "tokenizer_class", "one with no language codes")
        forced = read_json(file).get("forced_bos_token_id")
        return tokenizer.speaking(None, next((code for code, id in tokenizer.codes.items() if id == forced), None))

    def first_token(self, tokenizer: Any) -> Fields:
        return {"forced_bos_token_id": tokenizer.codes.get(tokenizer.languages[1])}
