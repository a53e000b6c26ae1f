"""A translator as a CTranslate2 model, written through that library's own specifications."""

from typing import Any

import jax
import numpy as np

from tfm.data.tokenizers.sentence_piece import SentencePiece
from tfm.interop.limits import outside
from tfm.layers.positions import sinusoids
from tfm.models.seq2seq import Seq2SeqConfig
from tfm.runtime import extras
from tfm.runtime.devices import Params
from tfm.runtime.paths import Path, new_folder

ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_new": "GELUTanh"}


def obstacles(config: Seq2SeqConfig, overrides: list[str]) -> list[str]:
    """CTranslate2 has ALiBi in its decoder alone."""
    return outside(config, {"positions": ("sinusoidal", "learned", "rope")}, overrides)


def write(out: Path, config: Seq2SeqConfig, params: Params, tokenizer: SentencePiece) -> None:
    extras.require("ctranslate2", "ctranslate2", "--format ctranslate2")
    from ctranslate2 import specs

    params = jax.device_get(params["params"])
    shared = {
        "num_heads": config.heads,
        "pre_norm": config.norm == "pre",
        "activation": specs.Activation[ACTIVATIONS[config.activation]],
        "rotary_dim": 0 if config.positions == "rope" else None,  # 0 turns all of a head's features
    }
    encoder = specs.TransformerEncoderSpec(config.layers, **shared)
    decoder = specs.TransformerDecoderSpec(config.decoder_depth, **shared)
    table = params["embedding"]["table"]
    encoder.embeddings[0].weight = decoder.embeddings.weight = decoder.projection.weight = table
    for stack, name in ((encoder, "encoder"), (decoder, "decoder")):
        _fill_stack(stack, params[name])
        if hasattr(stack, "position_encodings"):
            stack.position_encodings.encodings = _positions(config, params["embedding"])
    # The search never writes these pieces. Here their logits say so, and no caller has to.
    decoder.projection.bias = np.where(tokenizer.never_written(), np.float32(-1e4), np.float32(0))

    model, pieces = specs.TransformerSpec(encoder, decoder), tokenizer.pieces(range(len(tokenizer)))
    model.register_source_vocabulary(pieces)
    model.register_target_vocabulary(pieces)
    start, end, unknown = tokenizer.pieces([tokenizer.start_id, tokenizer.end_id, *tokenizer.ids_of("unknown")])
    model.config.bos_token = model.config.decoder_start_token = start
    model.config.eos_token, model.config.unk_token = end, unknown
    model.config.add_source_eos, model.config.layer_norm_epsilon = True, config.norm_epsilon
    model.validate()
    model.optimize()  # stores the three uses of the table once
    with new_folder(out, last="model.bin") as folder:
        model.save(str(folder))
        tokenizer.save(folder)


def _positions(config: Seq2SeqConfig, embedding: Params) -> np.ndarray:
    if config.positions == "learned":
        return embedding["positions"] * np.float32(config.width**0.5)
    # Its encoder adds a table even under RoPE.
    return sinusoids(config.max_length, config.width) * np.float32(config.positions == "sinusoidal")


def _fill_stack(stack: Any, params: Params) -> None:
    if "norm" in params:
        _fill_norm(stack, params["norm"])
    for number, layer in enumerate(stack.layer):
        block = params[f"layer_{number}"]
        sublayers = {
            "self_attention": (layer.self_attention, layer.self_attention.linear, ["query key value", "output"]),
            "feed_forward": (layer.ffn, [layer.ffn.linear_0, layer.ffn.linear_1], ["expand", "contract"]),
        }
        if "cross_attention" in block:
            sublayers["cross_attention"] = layer.attention, layer.attention.linear, ["query", "key value", "output"]
        for name, (sublayer, linears, fused) in sublayers.items():
            _fill_norm(sublayer, block[f"norm_{name}"])
            for linear, names in zip(linears, fused, strict=True):
                overrides = [block[name][part] for part in names.split()]
                linear.weight = np.concatenate([part["kernel"].T for part in overrides])
                linear.bias = np.concatenate([part["bias"] for part in overrides])


def _fill_norm(owner: Any, params: Params) -> None:
    owner.layer_norm.gamma, owner.layer_norm.beta = params["scale"], params["bias"]
