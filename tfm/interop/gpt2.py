"""Reads and writes a GPT as transformers' `GPT2LMHeadModel`."""

import re
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from tfm.data.readers.text import read_json
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.interop import huggingface
from tfm.interop.limits import outside
from tfm.models.gpt import Gpt, GptConfig
from tfm.runtime.paths import Path

_FIELDS = {
    "vocab_size": "vocab_size",
    "width": "n_embd",
    "layers": "n_layer",
    "heads": "n_head",
    "ffn_width": "n_inner",
    "max_length": "n_positions",
    "activation": "activation_function",
    "dropout": "resid_pdrop",
    "norm_epsilon": "layer_norm_epsilon",
}
# Config fields that change what a model computes, with the only value that we compute.
_PLAIN = {
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
    "tie_word_embeddings": True,
}
_NAMES = {
    "embedding/table": "wte",
    "embedding/positions": "wpe",
    "decoder/norm": "ln_f",
    "norm_self_attention": "ln_1",
    "norm_feed_forward": "ln_2",
    "self_attention/output": "attn.c_proj",
    "feed_forward/expand": "mlp.c_fc",
    "feed_forward/contract": "mlp.c_proj",
}
_FUSED = ("self_attention/query", "self_attention/key", "self_attention/value")  # side by side in attn.c_attn


def read(folder: Path) -> tuple[GptConfig, dict[str, Any]]:
    path = folder / "config.json"
    saved, defaults = read_json(path), {"activation": "gelu_new", "dropout": 0.1, "norm_epsilon": 1e-5}
    saved["n_inner"] = saved.get("n_inner") or 4 * saved.get("n_embd", 0)
    config = huggingface.read_config(
        path, saved, GptConfig(positions="learned", init_deviation=0.02), _FIELDS, defaults, _PLAIN
    )
    tensors = {name.removeprefix("transformer."): x for name, x in huggingface.read_tensors(folder).items()}
    huggingface.refuse_more_layers(folder, tensors, f"h.{config.layers}.", config.layers)
    params = {}
    for ours, shape in flatten_dict(
        jax.eval_shape(Gpt(config).init_body, jax.random.key(0))["params"], sep="/"
    ).items():
        name, third = _name(ours)
        wanted = shape.shape if third is None else (*shape.shape[:-1], 3 * config.width)
        tensor = huggingface.take(folder, tensors, name, wanted)
        params[ours] = tensor if third is None else np.split(tensor, 3, axis=-1)[third]
    return config, {"params": unflatten_dict(params, sep="/")}


def obstacles(config: GptConfig, overrides: list[str]) -> list[str]:
    return outside(config, {"positions": ("learned",), "norm": ("pre",)}, overrides)


def write(out: Path, config: GptConfig, params: dict[str, Any], tokenizer: BytePairs, length: int) -> None:
    """`length` is the most tokens that the model was trained on."""
    pieces: dict[str, dict[int, np.ndarray]] = {}
    for ours, x in flatten_dict(jax.device_get(params["params"]), sep="/").items():
        name, third = _name(ours)
        pieces.setdefault(f"transformer.{name}", {})[third or 0] = x
    tensors = {
        name: np.concatenate([overrides[n] for n in sorted(overrides)], axis=-1) for name, overrides in pieces.items()
    }
    fields = {theirs: getattr(config, ours) for ours, theirs in _FIELDS.items()}
    fields |= {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "embd_pdrop": config.dropout,
        "attn_pdrop": 0.0,
    }
    fields |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.end_id)
    huggingface.write(out, fields, tensors, lambda folder: tokenizer.save(folder, model_max_length=length))


def _name(path: str) -> tuple[str, int | None]:
    """The tensor that holds our parameter, and which third of it, if it holds three."""
    if path in _NAMES:
        return f"{_NAMES[path]}.weight", None
    module, _, leaf = path.rpartition("/")
    leaf = "bias" if leaf == "bias" else "weight"
    if not (layer := re.fullmatch(r"decoder/layer_(\d+)/(.+)", module)):
        return f"{_NAMES[module]}.{leaf}", None
    if layer[2] in _FUSED:
        return f"h.{layer[1]}.attn.c_attn.{leaf}", _FUSED.index(layer[2])
    return f"h.{layer[1]}.{_NAMES[layer[2]]}.{leaf}", None
