"""Reads and writes a BERT as one of transformers' BERT, RoFormer and DistilBERT classes."""

from functools import partial
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from tfm.data.readers.text import read_json
from tfm.data.tokenizers import wordpiece
from tfm.errors import UserError
from tfm.interop import huggingface
from tfm.interop.bert_names import CLASSES, FIELDS, canonical, tensor_name
from tfm.interop.heads import SUFFIXES, PublishedHead
from tfm.interop.limits import outside
from tfm.layers.positions import sinusoids
from tfm.models.bert import HEADS, Bert, BertConfig, init_bert
from tfm.models.heads import HEAD
from tfm.runtime.console import say
from tfm.runtime.paths import Path

# Config fields that change what a model computes, with the only value that we compute.
_PLAIN = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "tie_word_embeddings": True,
    "rotary_value": False,
}


def read(folder: Path) -> tuple[BertConfig, dict[str, Any]]:
    """The config and the parameters. A head is left out if none of its tensors is there."""
    family, config = _read_config(folder / "config.json")
    tensors = {canonical(name, family): value for name, value in huggingface.read_tensors(folder).items()}
    shapes = flatten_dict(jax.eval_shape(lambda: init_bert(Bert(config), jax.random.key(0)))["params"], sep="/")
    names = {path: canonical(tensor_name(path, family), family) for path in shapes}
    absent = set(HEADS) - {path.split("/")[0] for path, name in names.items() if name in tensors}
    params = {}
    for path, name in names.items():
        if path.split("/")[0] not in absent:
            wanted = shapes[path].shape[:: -1 if path.endswith("kernel") else 1]
            params[path] = _transposed(path, huggingface.take(folder, tensors, name, wanted))
    huggingface.refuse_more_layers(folder, tensors, f".layer.{config.layers}.", config.layers)
    return config, {"params": unflatten_dict(params, sep="/")}


def obstacles(config: BertConfig, overrides: list[str]) -> list[str]:
    """The options of a model that no stock transformers class can express."""
    found = outside(config, {"positions": ("learned", "rope"), "norm": ("post",)}, overrides)
    if not config.types and (config.positions == "rope" or config.norm_epsilon != 1e-12):  # DistilBERT has neither
        found.append("--types 0")
    return found


def write(
    out: Path,
    config: BertConfig,
    params: dict[str, Any],
    tokenizer: wordpiece.WordPiece,
    length: int,
    head: PublishedHead | None = None,
) -> None:
    """`length` is the most tokens that the model was trained on."""
    family = "roformer" if config.positions == "rope" else "bert" if config.types else "distilbert"
    kept = {name: part for name, part in params["params"].items() if not head or name not in (*HEADS, HEAD)}
    if family != "bert" and [kept.pop(name) for name in ("pooler", "next_sentence") if name in kept]:
        say(f"{CLASSES[family]} has no pooler or next-sentence head, so the export leaves them out")
    flat = flatten_dict(jax.device_get(kept), sep="/")
    tensors = {tensor_name(path, family): np.ascontiguousarray(_transposed(path, x)) for path, x in flat.items()}
    if family == "roformer":
        table = sinusoids(config.max_length, config.head_width)
        tensors["roformer.encoder.embed_positions.weight"] = np.hstack([table[:, 0::2], table[:, 1::2]])
    suffix = "ForPreTraining" if "next_sentence" in kept else "ForMaskedLM" if "masked_lm" in kept else "Model"
    fields = {theirs: getattr(config, ours) for ours, theirs in FIELDS[family].items()}
    if head:
        suffix, tensors, fields = SUFFIXES[head.kind], tensors | head.tensors(family), fields | head.fields()
    fields |= {"attention_dropout" if family == "distilbert" else "attention_probs_dropout_prob": 0.0}
    fields |= {
        "model_type": family,
        "architectures": [CLASSES[family] + suffix],
        "pad_token_id": tokenizer.special_ids[0],
    }
    inputs = ["input_ids", "token_type_ids", "attention_mask"] if config.types else ["input_ids", "attention_mask"]
    huggingface.write(out, fields, tensors, partial(tokenizer.save, model_max_length=length, model_input_names=inputs))


def _transposed(path: str, tensor: np.ndarray) -> np.ndarray:
    """PyTorch keeps a linear layer's matrix with its outputs first."""
    return tensor.T if path.endswith("kernel") else tensor


def _read_config(path: Path) -> tuple[str, BertConfig]:
    saved = read_json(path)
    family = saved.get("model_type", "bert")
    if family not in FIELDS:
        raise UserError(f"{path} describes a {family} model; tfm reads {', '.join(FIELDS)} and gpt2")
    defaults = {
        "norm_epsilon": 1e-12,
        "types": 0 if family == "distilbert" else 2,
        "activation": "gelu",
        "dropout": 0.1,
    }
    fixed = BertConfig(positions="rope" if family == "roformer" else "learned", norm="post", init_deviation=0.02)
    plain = _PLAIN | {"embedding_size": saved.get("hidden_size")}
    return family, huggingface.read_config(path, saved, fixed, FIELDS[family], defaults, plain)
