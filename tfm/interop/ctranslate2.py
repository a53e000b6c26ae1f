"""A translator as a CTranslate2 model, written through that library's own specifications."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from tfm.data.datasets.shortlist import NONE, Shortlist
from tfm.data.tokenizers.protocol import BARRED, TranslatorTokenizer, never_written
from tfm.data.tokenizers.sentence_piece import SentencePiece
from tfm.interop.limits import differences, own_parts
from tfm.layers.positions import added_sinusoids
from tfm.models.seq2seq import Seq2SeqConfig
from tfm.runtime import extras
from tfm.runtime.devices import Params
from tfm.runtime.paths import Finish, Path, new_folder

ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_new": "GELUTanh", "silu": "SWISH"}


def obstacles(config: Seq2SeqConfig, overrides: Mapping[str, Any]) -> list[str]:
    """CTranslate2 has ALiBi in its decoder alone, no disentangled attention, and no window in only some blocks."""
    positions = "rope" if config.positions in ("alibi", "disentangled") else config.positions
    expressible = {"positions": positions, "local_window": None, "first_norm": True}
    return differences(config, expressible) + own_parts(overrides)


def write(
    out: Path,
    config: Seq2SeqConfig,
    params: Params,
    tokenizer: TranslatorTokenizer,
    shortlist: Shortlist | None,
    quantize: str | None,
    finish: Finish,
) -> None:
    extras.require("ctranslate2", "ctranslate2", "--format ctranslate2")
    from ctranslate2 import specs

    params = jax.tree.map(np.array, params["params"])  # a copy, since it quantises in place
    shared = {
        "num_heads": config.heads,
        "pre_norm": config.norm == "pre",
        "rms_norm": config.norm_kind == "rms",
        "activation": specs.Activation[ACTIVATIONS[config.nonlinearity]],
        "ffn_glu": config.gated,
        "relative_attention_bias": config.positions == "relative",
        "rotary_dim": 0 if config.positions == "rope" else None,  # 0 turns all of a head's features
        "rotary_interleave": config.interleaved,
        "rotary_base": config.rope_base,
    }
    encoder = specs.TransformerEncoderSpec(config.layers, **shared)
    aligning = {"alignment_layer": config.aligning_block, "alignment_heads": 0}  # 0 is the mean of them all
    decoder = specs.TransformerDecoderSpec(config.decoder_depth, **shared, **aligning)
    encoder.embeddings[0].weight = decoder.embeddings.weight = params["embedding"]["table"]
    for stack, name in ((encoder, "encoder"), (decoder, "decoder")):
        _fill_stack(stack, params[name], config)
        stack.scale_embeddings = config.scale_embeddings
        if hasattr(stack, "position_encodings"):
            stack.position_encodings.encodings = _positions(config, params["embedding"])
    if hasattr(decoder, "position_encodings"):  # to score the longest translation, it reads one token more
        decoder.position_encodings.encodings = np.pad(decoder.position_encodings.encodings, ((0, 1), (0, 0)))
    decoder.projection.weight = params["embedding" if config.tied_output else "output"]["table"]
    # The search never writes these pieces. Here their logits say so, and no caller has to.
    never = never_written(tokenizer, config.vocab_size)
    decoder.projection.bias = np.where(never, BARRED, params.get("bias", 0)).astype(np.float32)
    if config.scale_logits:
        decoder.scale_outputs = config.width**-0.5

    model, pieces = specs.TransformerSpec(encoder, decoder), tokenizer.pieces(range(config.vocab_size))
    model.register_source_vocabulary(pieces)
    model.register_target_vocabulary(pieces)
    start, end, unknown = tokenizer.pieces([tokenizer.start_id, tokenizer.end_id, *tokenizer.ids_of("unknown")])
    model.config.bos_token = model.config.decoder_start_token = start
    model.config.eos_token, model.config.unk_token = end, unknown
    # A published model's tokenizer in transformers ends a source with </s> itself.
    model.config.add_source_eos = isinstance(tokenizer, SentencePiece)
    model.config.layer_norm_epsilon = config.norm_epsilon
    model.validate()
    model.optimize(quantize)  # stores the three uses of the table once
    with new_folder(out, last="model.bin") as folder:
        model.save(str(folder))
        tokenizer.save(folder)
        if shortlist:
            (folder / "vmap.txt").write_bytes("".join(_vocabulary_map(shortlist, pieces, never)).encode())
        finish(folder)


def _vocabulary_map(shortlist: Shortlist, pieces: list[str], never: np.ndarray) -> Iterator[str]:
    """A line is a source piece, a tab, and its candidates. The one with no source piece is for every source."""
    can_be_spelled = np.array([not re.search("[ \t\r\n]", piece) for piece in pieces])

    def line(source: str, ids: np.ndarray) -> str:
        ids = ids[(ids != NONE) & can_be_spelled[ids] & ~never[ids]]
        return f"{source}\t{' '.join(pieces[id] for id in ids)}\n"

    yield line("", shortlist.common)
    for id in np.flatnonzero(can_be_spelled):
        yield line(pieces[id], np.r_[id, shortlist.likely[id]])


def _positions(config: Seq2SeqConfig, embedding: Params) -> np.ndarray:
    if config.positions == "learned":
        return embedding["positions"] * np.float32(config.width**0.5 if config.scale_embeddings else 1)
    waves = added_sinusoids(config)
    return waves * np.float32(config.positions == "sinusoidal")  # its encoder adds a table even under RoPE


def _fill_stack(stack: Any, params: Params, config: Seq2SeqConfig) -> None:
    if "norm" in params:
        _fill_norm(stack, params["norm"])
    for number, layer in enumerate(stack.layer):
        block = params[f"layer_{number}"]
        _fill_attention(layer.self_attention, block, "self_attention", ["query key value", "output"], config)
        if config.positions == "relative":
            layer.self_attention.relative_attention_bias = params["relative_bias"]
            layer.self_attention.relative_attention_max_distance = np.int32(config.bucket_distance)
        if "cross_attention" in block:
            _fill_attention(layer.attention, block, "cross_attention", ["query", "key value", "output"], config)
        _fill_norm(layer.ffn, block["norm_feed_forward"])
        _fill_linear(layer.ffn.linear_0, block["feed_forward"], "gate" if config.gated else "expand")
        _fill_linear(layer.ffn.linear_1, block["feed_forward"], "contract")
        if config.gated:
            _fill_linear(layer.ffn.linear_0_noact, block["feed_forward"], "expand")


def _fill_attention(attention: Any, block: Params, name: str, fused: list[str], config: Seq2SeqConfig) -> None:
    _fill_norm(attention, block[f"norm_{name}"])
    for linear, names in zip(attention.linear, fused, strict=True):
        _fill_linear(linear, block[name], names)
    if not config.scale_scores:
        attention.queries_scale = 1.0


def _fill_linear(linear: Any, sublayer: Params, names: str) -> None:
    parts = [sublayer[name] for name in names.split()]
    linear.weight = np.concatenate([part["kernel"].T for part in parts])
    if "bias" in parts[0]:
        linear.bias = np.concatenate([part["bias"] for part in parts])


def _fill_norm(owner: Any, params: Params) -> None:
    owner.layer_norm.gamma = params["scale"]
    if hasattr(owner.layer_norm, "beta"):
        owner.layer_norm.beta = params.get("bias", np.zeros_like(params["scale"]))
