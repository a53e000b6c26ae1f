"""RoFormer in transformers: a BERT with RoPE."""

from collections.abc import Mapping

import numpy as np

from tfm.interop.huggingface.bert import MASKED_LM, BertLayout
from tfm.interop.huggingface.layout import Fields, Published, Unsupported
from tfm.layers.positions import sinusoids


class RoFormerLayout(BertLayout):
    model_type = "roformer"
    stem = "RoFormer"
    tokenizer_class = "RoFormerTokenizer"
    only = BertLayout.only | {"rotary_value": False}
    fixed = BertLayout.fixed | {"positions": "rope"}
    body = "roformer."
    pretraining_heads = MASKED_LM
    text_head = {"hidden": "classifier.dense", "output": "classifier.out_proj"}
    summary_activation = None

    def our_fields(self, saved: Fields) -> Fields:
        if saved.get("embedding_size", saved["hidden_size"]) != saved["hidden_size"]:
            raise Unsupported("embedding_size")
        return super().our_fields(saved)

    def more_tensors(self, model: Published, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        waves = sinusoids(model.config.max_length, model.config.head_width, interleaved=False)
        return super().more_tensors(model, tensors) | {"roformer.encoder.embed_positions.weight": waves}
