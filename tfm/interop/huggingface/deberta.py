"""DeBERTa-v3 in transformers, which has the classes of v2: a BERT with disentangled attention."""

from typing import Any

from tfm.interop.huggingface.bert import MASKED_LM, BertLayout
from tfm.interop.huggingface.layout import LARGEST_SIZE, Fields, Names, Unsupported, require_only
from tfm.models.bert import Bert

_RENAMED = {f"self.{name}": f"self.{name}_proj" for name in ("query", "key", "value")}
_OF_V3: Fields = {
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
}
_POOLER_ACTIVATIONS = ("gelu", "relu", "tanh")
_TERMS = ["c2p", "p2c"]  # content to position, and position to content


class DebertaLayout(BertLayout):
    model_type = "deberta-v2"
    stem = "DebertaV2"
    tokenizer_class = "DebertaV2Tokenizer"
    defaults = BertLayout.defaults | {
        "layer_norm_eps": 1e-7,
        "type_vocab_size": 0,
        "pooler_hidden_act": "gelu",
        "relative_attention": False,
        "share_att_key": False,
        "position_biased_input": True,
        "norm_rel_ebd": "none",
        "pos_att_type": [],
        "position_buckets": -1,
        "max_relative_positions": -1,
    }
    only = BertLayout.only | _OF_V3 | {"conv_kernel_size": 0}
    most = {"position_buckets": LARGEST_SIZE, "max_relative_positions": 2**16}
    fixed = BertLayout.fixed | {"positions": "disentangled"}
    body = "deberta."
    pretraining_heads = MASKED_LM  # v3 was trained as a discriminator, and its own lm_predictions are not read
    text_head = {"hidden": "pooler.dense", "output": "classifier"}

    def names(self, config: Any) -> Names:
        return self.renamed(config, _RENAMED) | {
            "encoder/distance_vectors": "deberta.encoder.rel_embeddings.weight",
            "encoder/distance_norm": "deberta.encoder.LayerNorm",
        }

    def our_fields(self, saved: Fields) -> Fields:
        width, terms = saved["hidden_size"], saved["pos_att_type"]
        require_only(saved, {"embedding_size": width, "attention_head_size": width // saved["num_attention_heads"]})
        if sorted(terms.lower().split("|") if isinstance(terms, str) else terms) != _TERMS:
            raise Unsupported("pos_att_type")
        farthest = saved["max_relative_positions" if saved["max_relative_positions"] > 0 else "max_position_embeddings"]
        if not 2 <= saved["position_buckets"] < 2 * (farthest - 1):
            raise Unsupported("position_buckets")
        return super().our_fields(saved) | {"buckets": 2 * saved["position_buckets"], "bucket_distance": farthest}

    def text_activation(self, saved: Fields) -> str | None:
        if saved["pooler_hidden_act"] not in _POOLER_ACTIVATIONS:
            raise Unsupported("pooler_hidden_act")
        return saved["pooler_hidden_act"]

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        activation = Bert(config).summary_activation
        return super().their_fields(config, pad_id) | {
            **_OF_V3,
            "type_vocab_size": config.types,
            "pos_att_type": _TERMS,
            "position_buckets": config.buckets // 2,
            "max_relative_positions": config.bucket_distance,
            "pooler_hidden_act": activation if activation in _POOLER_ACTIVATIONS else "gelu",
            "pooler_hidden_size": config.width,
        }
