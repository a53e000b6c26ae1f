"""Marian, the layout of the opus-mt models, in transformers."""

from typing import Any

import numpy as np

from tfm.interop.huggingface.layout import Fields, Names, in_blocks, require_only
from tfm.interop.huggingface.translators import OUTPUT, TranslatorLayout

_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
_ENCODER_BLOCK = {
    **{f"self_attention/{ours}": f"self_attn.{theirs}" for ours, theirs in _PROJECTIONS.items()},
    "norm_self_attention": "self_attn_layer_norm",
    "feed_forward/expand": "fc1",
    "feed_forward/contract": "fc2",
    "norm_feed_forward": "final_layer_norm",
}
_DECODER_BLOCK = _ENCODER_BLOCK | {
    **{f"cross_attention/{ours}": f"encoder_attn.{theirs}" for ours, theirs in _PROJECTIONS.items()},
    "norm_cross_attention": "encoder_attn_layer_norm",
}
# Of the decoder, and the field that each must equal.
_TWINS = {
    "decoder_attention_heads": "encoder_attention_heads",
    "decoder_ffn_dim": "encoder_ffn_dim",
    "decoder_vocab_size": "vocab_size",
}


class MarianLayout(TranslatorLayout):
    model_type = "marian"
    architecture = "MarianMTModel"
    tokenizer_class = "MarianTokenizer"
    fields = {
        "vocab_size": "vocab_size",
        "width": "d_model",
        "layers": "encoder_layers",
        "decoder_layers": "decoder_layers",
        "heads": "encoder_attention_heads",
        "ffn_width": "encoder_ffn_dim",
        "max_length": "max_position_embeddings",
        "activation": "activation_function",
        "dropout": "dropout",
        "scale_embeddings": "scale_embedding",
    }
    defaults = {
        "activation_function": "gelu",
        "dropout": 0.1,
        "scale_embedding": False,
        "max_position_embeddings": 1024,
    }
    only = {"share_encoder_decoder_embeddings": True, "tie_word_embeddings": True}
    fixed = {"positions": "sinusoidal", "interleaved": False, "norm": "post", "output_bias": True}
    body = "model."
    tied = ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", OUTPUT)

    def names(self, config: Any) -> Names:
        return {
            "embedding/table": "model.shared.weight",
            "output/table": OUTPUT,
            "bias": "final_logits_bias",
            **in_blocks("encoder", "model.encoder.layers", _ENCODER_BLOCK),
            **in_blocks("decoder", "model.decoder.layers", _DECODER_BLOCK),
        }

    def our_fields(self, saved: Fields) -> Fields:
        require_only(saved, {name: saved[twin] for name, twin in _TWINS.items()})
        return super().our_fields(saved)

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        fields = super().their_fields(config, pad_id) | {"decoder_layers": config.decoder_depth}
        return fields | {name: fields[twin] for name, twin in _TWINS.items()}

    def our_tensor(self, path: str, tensor: np.ndarray, fields: Fields) -> np.ndarray:
        return tensor.ravel() if path == "bias" else super().our_tensor(path, tensor, fields)

    def their_tensor(self, path: str, x: np.ndarray, fields: Fields) -> np.ndarray:
        return x[None] if path == "bias" else super().their_tensor(path, x, fields)
