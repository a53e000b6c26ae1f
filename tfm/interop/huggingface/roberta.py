"""RoBERTa, XLM-R and CamemBERT in transformers: BERTs whose positions count from past the padding token's id."""

from typing import Any

import numpy as np

from tfm.interop.huggingface.bert import BertLayout
from tfm.interop.huggingface.layout import Fields


class RobertaLayout(BertLayout):
    model_type = "roberta"
    stem = "Roberta"
    tokenizer_class = "RobertaTokenizer"
    defaults = BertLayout.defaults | {"pad_token_id": 1}
    activations = {"gelu": "gelu"}  # its masked-LM head has no other
    body = "roberta."
    tied = ("lm_head.decoder.weight",)
    preferred = {"lm_head.bias": "lm_head.decoder.bias"}
    pretraining_heads = {
        "masked_lm/transform": "lm_head.dense",
        "masked_lm/norm": "lm_head.layer_norm",
        "masked_lm/bias": "lm_head.bias",
        "pooler": "roberta.pooler.dense",
    }
    text_head = {"hidden": "classifier.dense", "output": "classifier.out_proj"}

    def our_fields(self, saved: Fields) -> Fields:
        max_length = saved["max_position_embeddings"] - saved["pad_token_id"] - 1
        return super().our_fields(saved) | {"max_length": max_length, "published_as": self.model_type}

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        return super().their_fields(config, pad_id) | {"max_position_embeddings": config.max_length + pad_id + 1}

    def our_tensor(self, path: str, tensor: np.ndarray, fields: Fields) -> np.ndarray:
        if path == "embedding/positions":
            return tensor[self.with_defaults(fields)["pad_token_id"] + 1 :]
        return super().our_tensor(path, tensor, fields)

    def their_tensor(self, path: str, x: np.ndarray, fields: Fields) -> np.ndarray:
        if path == "embedding/positions":
            return np.pad(x, ((fields["pad_token_id"] + 1, 0), (0, 0)))
        return super().their_tensor(path, x, fields)


class XlmRobertaLayout(RobertaLayout):
    model_type = "xlm-roberta"
    stem = "XLMRoberta"
    tokenizer_class = "XLMRobertaTokenizer"


class CamembertLayout(RobertaLayout):
    model_type = "camembert"
    stem = "Camembert"
    tokenizer_class = "CamembertTokenizer"
