"""ModernBERT in transformers."""

from typing import Any

from tfm.data.tokenizers.tokenizer_config import GENERIC
from tfm.interop.huggingface.encoders import EncoderLayout
from tfm.interop.huggingface.layout import LARGEST_SIZE, Fields, Names, Unsupported, in_blocks, require_only
from tfm.models.bert import MODERN

_BLOCK = {
    "self_attention/query": "attn.Wqkv",
    "self_attention/key": "attn.Wqkv",
    "self_attention/value": "attn.Wqkv",
    "self_attention/output": "attn.Wo",
    "norm_self_attention": "attn_norm",
    "feed_forward/gate": "mlp.Wi",
    "feed_forward/expand": "mlp.Wi",
    "feed_forward/contract": "mlp.Wo",
    "norm_feed_forward": "mlp_norm",
}
_BIASES = ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias")
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


class ModernBertLayout(EncoderLayout):
    model_type = "modernbert"
    stem = "ModernBert"
    tokenizer_class = GENERIC[0]
    fields = {
        "vocab_size": "vocab_size",
        "width": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "ffn_width": "intermediate_size",
        "max_length": "max_position_embeddings",
        "activation": "hidden_activation",
        "dropout": "mlp_dropout",
        "norm_epsilon": "norm_eps",
        "biases": "attention_bias",
        "summary": "classifier_pooling",
        "global_every": "global_attn_every_n_layers",
        "rope_base": "global_rope_theta",
        "local_rope_base": "local_rope_theta",
    }
    defaults = dict.fromkeys(_BIASES, False) | {
        "hidden_activation": "gelu",
        "classifier_activation": "gelu",
        "mlp_dropout": 0.0,
        "norm_eps": 1e-5,
        "classifier_pooling": "cls",
        "local_attention": 128,
        "global_attn_every_n_layers": 3,
        "global_rope_theta": 160_000.0,
        "local_rope_theta": 10_000.0,
    }
    only = {"tie_word_embeddings": True, "rope_scaling": None, "is_causal": False}
    most = {"local_attention": LARGEST_SIZE}
    fixed = MODERN
    activations = {"gelu": "geglu", "gelu_new": "geglu_new", "gelu_pytorch_tanh": "geglu_new", "silu": "swiglu"}
    body = "model."
    tied = ("decoder.weight",)
    pretraining_heads = {
        "masked_lm/transform": "head.dense",
        "masked_lm/norm": "head.norm",
        "masked_lm/bias": "decoder.bias",
    }
    summary_activation = None

    def names(self, config: Any) -> Names:
        outside = {
            "embedding/table": "model.embeddings.tok_embeddings.weight",
            "embedding_norm": "model.embeddings.norm",
            "encoder/norm": "model.final_norm",
        }
        return {**outside, **in_blocks("encoder", "model.layers", _BLOCK), **self.pretraining_heads}

    def head_names(self, kind: str) -> Names:
        return {"hidden": "head.dense", "norm": "head.norm", "output": "classifier"}

    def shows_its_head(self, path: str) -> bool:
        """A task's head has the other tensors of masked LM's too."""
        return path == "masked_lm/bias"

    def with_defaults(self, saved: Fields) -> Fields:
        filled = super().with_defaults(saved)
        if saved.get("local_rope_theta", True) is None:
            filled["local_rope_theta"] = filled["global_rope_theta"]
        return filled

    def our_fields(self, saved: Fields) -> Fields:
        biases = saved["attention_bias"]
        require_only(saved, {"mlp_bias": biases, "norm_bias": biases})
        if saved.get("architectures") != ["ModernBertModel"]:  # which has no head
            require_only(saved, {"classifier_bias": biases, "classifier_activation": saved["hidden_activation"]})
        if saved.get("architectures") == ["ModernBertForMaskedLM"]:
            require_only(saved, {"decoder_bias": True})
        fields = super().our_fields(saved) | {"local_window": saved["local_attention"] // 2}
        # From transformers 5, each block's kind is listed, and each kind's RoPE.
        if kinds := saved.get("layer_types"):
            every = fields["global_every"]
            if kinds != _kinds(every, len(kinds)):
                every = fields["global_every"] = [*kinds, _GLOBAL].index(_GLOBAL, 1)
            if len(kinds) != fields["layers"] or kinds != _kinds(every, len(kinds)):
                raise Unsupported("layer_types")
        for kind, rope in saved.get("rope_parameters", {}).items():
            if kind not in (_GLOBAL, _LOCAL) or rope.get("rope_type", "default") != "default":
                raise Unsupported("rope_parameters")
            name = "rope_base" if kind == _GLOBAL else "local_rope_base"
            fields[name] = rope.get("rope_theta", fields[name])
        return fields

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        fields = super().their_fields(config, pad_id) | dict.fromkeys(_BIASES, config.biases)
        return fields | {
            "classifier_activation": fields["hidden_activation"],
            "embedding_dropout": config.dropout,
            "local_attention": 2 * (config.local_window or MODERN["local_window"]),
        }


def _kinds(global_every: int, layers: int) -> list[str]:
    return [_LOCAL if n % global_every else _GLOBAL for n in range(layers)]
