"""ELECTRA in transformers: a BERT whose embeddings may be narrower than its states. Only a generator fills masks."""

from typing import Any

from tfm.interop.huggingface.bert import BertLayout
from tfm.interop.huggingface.layout import Fields, Names


class ElectraLayout(BertLayout):
    model_type = "electra"
    stem = "Electra"
    tokenizer_class = "ElectraTokenizer"
    fields = {**BertLayout.fields, "embedding_width": "embedding_size"}
    defaults = BertLayout.defaults | {"embedding_size": 128}
    activations = {"gelu": "gelu"}  # its heads have no other
    body = "electra."
    tied = ("generator_lm_head.weight",)
    pretraining_heads = {
        "masked_lm/transform": "generator_predictions.dense",
        "masked_lm/norm": "generator_predictions.LayerNorm",
        "masked_lm/bias": "generator_lm_head.bias",
    }
    text_head = {"hidden": "classifier.dense", "output": "classifier.out_proj"}
    summary_activation = "gelu"

    def names(self, config: Any) -> Names:
        return {**super().names(config), "widening": "electra.embeddings_project"}

    def our_fields(self, saved: Fields) -> Fields:
        is_narrow = saved["embedding_size"] != saved["hidden_size"]
        return super().our_fields(saved) | ({} if is_narrow else {"embedding_width": None})

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        return super().their_fields(config, pad_id) | {"embedding_size": config.embedding_width or config.width}
