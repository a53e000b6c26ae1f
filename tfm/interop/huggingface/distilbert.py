"""DistilBERT in transformers: a BERT with no type embeddings and no pooler, under names of its own."""

from typing import Any

from tfm.interop.huggingface.encoders import EncoderLayout
from tfm.interop.huggingface.layout import Fields, Names, in_blocks

_BLOCK = {
    "self_attention/query": "attention.q_lin",
    "self_attention/key": "attention.k_lin",
    "self_attention/value": "attention.v_lin",
    "self_attention/output": "attention.out_lin",
    "norm_self_attention": "sa_layer_norm",
    "feed_forward/expand": "ffn.lin1",
    "feed_forward/contract": "ffn.lin2",
    "norm_feed_forward": "output_layer_norm",
}
_EMBEDDINGS = {
    "embedding/table": "distilbert.embeddings.word_embeddings.weight",
    "embedding/positions": "distilbert.embeddings.position_embeddings.weight",
    "embedding_norm": "distilbert.embeddings.LayerNorm",
}


class DistilBertLayout(EncoderLayout):
    model_type = "distilbert"
    stem = "DistilBert"
    tokenizer_class = "BertTokenizer"
    fields = {
        "vocab_size": "vocab_size",
        "width": "dim",
        "layers": "n_layers",
        "heads": "n_heads",
        "ffn_width": "hidden_dim",
        "max_length": "max_position_embeddings",
        "activation": "activation",
        "dropout": "dropout",
    }
    defaults = {"activation": "gelu", "dropout": 0.1}
    only = {"position_embedding_type": "absolute", "is_decoder": False, "tie_word_embeddings": True}
    fixed = {"positions": "learned", "norm": "post", "init_deviation": 0.02, "types": 0, "norm_epsilon": 1e-12}
    body = "distilbert."
    tied = ("vocab_projector.weight",)
    pretraining_heads = {
        "masked_lm/transform": "vocab_transform",
        "masked_lm/norm": "vocab_layer_norm",
        "masked_lm/bias": "vocab_projector.bias",
    }
    text_head = {"hidden": "pre_classifier", "output": "classifier"}
    summary_activation = "relu"

    def names(self, config: Any) -> Names:
        return {**_EMBEDDINGS, **in_blocks("encoder", "distilbert.transformer.layer", _BLOCK), **self.pretraining_heads}

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        return super().their_fields(config, pad_id) | {"attention_dropout": 0.0}
