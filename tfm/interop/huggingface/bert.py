"""BERT in transformers."""

from typing import Any, ClassVar

from tfm.interop.huggingface.encoders import EncoderLayout
from tfm.interop.huggingface.layout import Fields, Names, in_blocks

_BLOCK = {
    "self_attention/query": "attention.self.query",
    "self_attention/key": "attention.self.key",
    "self_attention/value": "attention.self.value",
    "self_attention/output": "attention.output.dense",
    "norm_self_attention": "attention.output.LayerNorm",
    "feed_forward/expand": "intermediate.dense",
    "feed_forward/contract": "output.dense",
    "norm_feed_forward": "output.LayerNorm",
}
_EMBEDDINGS = {
    "embedding/table": "word_embeddings.weight",
    "embedding/positions": "position_embeddings.weight",
    "types": "token_type_embeddings.weight",
    "embedding_norm": "LayerNorm",
}
MASKED_LM = {
    "masked_lm/transform": "cls.predictions.transform.dense",
    "masked_lm/norm": "cls.predictions.transform.LayerNorm",
    "masked_lm/bias": "cls.predictions.bias",
}


class BertLayout(EncoderLayout):
    model_type = "bert"
    stem = "Bert"
    tokenizer_class = "BertTokenizer"
    fields = {
        "vocab_size": "vocab_size",
        "width": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "ffn_width": "intermediate_size",
        "max_length": "max_position_embeddings",
        "activation": "hidden_act",
        "dropout": "hidden_dropout_prob",
        "norm_epsilon": "layer_norm_eps",
        "types": "type_vocab_size",
    }
    defaults = {"layer_norm_eps": 1e-12, "type_vocab_size": 2, "hidden_act": "gelu", "hidden_dropout_prob": 0.1}
    only = {"position_embedding_type": "absolute", "is_decoder": False, "tie_word_embeddings": True}
    fixed = {"positions": "learned", "norm": "post", "init_deviation": 0.02}
    body = "bert."
    tied: ClassVar[tuple[str, ...]] = ("cls.predictions.decoder.weight",)
    preferred = {"cls.predictions.bias": "cls.predictions.decoder.bias"}
    pretraining_heads = MASKED_LM | {
        "pooler": "bert.pooler.dense",
        "next_sentence": "cls.seq_relationship",
    }
    text_head = {"hidden": "bert.pooler.dense", "output": "classifier"}
    summary_activation: ClassVar[str | None] = "tanh"

    def names(self, config: Any) -> Names:
        embeddings = {ours: f"{self.body}embeddings.{theirs}" for ours, theirs in _EMBEDDINGS.items()}
        return {**embeddings, **in_blocks("encoder", f"{self.body}encoder.layer", _BLOCK), **self.pretraining_heads}

    def renamed(self, config: Any, changes: Names) -> dict[str, str]:
        """BERT's names, for a family that spells some parts of them otherwise."""
        names = dict(BertLayout.names(self, config))
        for old, new in changes.items():
            names = {ours: theirs.replace(old, new) for ours, theirs in names.items()}
        return names

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        fields = super().their_fields(config, pad_id)
        return fields | {"type_vocab_size": max(1, config.types), "attention_probs_dropout_prob": 0.0}
