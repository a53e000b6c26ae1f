"""T5 and Flan-T5 in transformers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfm.interop.huggingface.layout import Fields, Names, Published, in_blocks, require_only
from tfm.interop.huggingface.translators import OUTPUT, TranslatorLayout

_TABLE = "shared.weight"
_PROJECTIONS = {"query": "q", "key": "k", "value": "v", "output": "o"}
_SUBLAYERS = {"self_attention": "SelfAttention", "cross_attention": "EncDecAttention", "feed_forward": "DenseReluDense"}


class T5Layout(TranslatorLayout):
    model_type = "t5"
    architecture = "T5ForConditionalGeneration"
    tokenizer_class = "T5Tokenizer"
    fields = {
        "vocab_size": "vocab_size",
        "width": "d_model",
        "layers": "num_layers",
        "decoder_layers": "num_decoder_layers",
        "heads": "num_heads",
        "head_size": "d_kv",
        "ffn_width": "d_ff",
        "max_length": "n_positions",
        "activation": "feed_forward_proj",
        "dropout": "dropout_rate",
        "norm_epsilon": "layer_norm_epsilon",
        "buckets": "relative_attention_num_buckets",
        "bucket_distance": "relative_attention_max_distance",
        "scale_logits": "scale_decoder_outputs",
    }
    defaults = {
        "d_kv": 64,
        "n_positions": 512,
        "feed_forward_proj": "relu",
        "dropout_rate": 0.1,
        "layer_norm_epsilon": 1e-6,
        "relative_attention_num_buckets": 32,
        "relative_attention_max_distance": 128,
    }
    most = {"relative_attention_max_distance": 2**16}  # a table has the bucket of each distance
    fixed = {
        "positions": "relative",
        "norm": "pre",
        "norm_kind": "rms",
        "biases": False,
        "scale_scores": False,
        "scale_embeddings": False,
    }
    activations = {"relu": "relu", "gelu": "gelu", "gated-gelu": "geglu_new", "gated-silu": "swiglu"}
    tied = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight", OUTPUT)

    def names(self, config: Any) -> Names:
        inner = {"gate": "wi_0", "expand": "wi_1"} if config.gated else {"expand": "wi"}
        names = {"embedding/table": _TABLE, "output/table": OUTPUT}
        for stack, sublayers in ("encoder", ["self_attention", "feed_forward"]), ("decoder", list(_SUBLAYERS)):
            block = {}
            for n, sublayer in enumerate(sublayers):
                parts = inner | {"contract": "wo"} if sublayer == "feed_forward" else _PROJECTIONS
                block[f"norm_{sublayer}"] = f"layer.{n}.layer_norm"
                block |= {f"{sublayer}/{ours}": f"layer.{n}.{_SUBLAYERS[sublayer]}.{x}" for ours, x in parts.items()}
            names |= in_blocks(stack, f"{stack}.block", block)
            names[f"{stack}/norm"] = f"{stack}.final_layer_norm"
            names[f"{stack}/relative_bias"] = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        return names

    def prefix(self, saved: Fields) -> str | None:
        """One that was trained on several tasks must be told which."""
        return saved.get("prefix") or (None if saved.get("task_specific_params") else "")

    def our_fields(self, saved: Fields) -> Fields:
        # Before transformers 5, a config said nothing of the logits' scale: they had it if the tables were one.
        implied = {
            "num_decoder_layers": saved["num_layers"],
            "scale_decoder_outputs": saved.get("tie_word_embeddings", True),
        }
        fields = super().our_fields(implied | saved)
        config = self.config(activation=fields["activation"])
        require_only(saved, {"dense_act_fn": config.nonlinearity, "is_gated_act": config.gated})
        return fields

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        sizes = {"num_decoder_layers": config.decoder_depth, "d_kv": config.head_width}
        return super().their_fields(config, pad_id) | sizes | {"tie_word_embeddings": config.scale_logits}

    def more_tensors(self, model: Published, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {OUTPUT: tensors[_TABLE]} if model.config.tied_output and not model.config.scale_logits else {}
