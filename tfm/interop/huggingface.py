"""Reads and writes encoders in Hugging Face's layout, with no PyTorch."""

import json
import os
import re
import tempfile
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from tfm.config import flag
from tfm.console import say
from tfm.data import wordpiece
from tfm.data.text import read_json
from tfm.errors import UserError
from tfm.interop.bert_names import CLASSES, FIELDS, canonical, tensor_name
from tfm.interop.heads import SUFFIXES, WEIGHTS, PublishedHead
from tfm.layers.positions import sinusoids
from tfm.models.bert import HEADS, Bert, BertConfig, init_bert
from tfm.models.heads import HEAD
from tfm.paths import Path, PathLike, as_path, copy_files, is_remote

FILES = ("config.json", WEIGHTS, *wordpiece.FILES)
# Config fields that change what a model computes, with the only value that we compute.
_PLAIN = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "tie_word_embeddings": True,
    "rotary_value": False,
}


def find(model: PathLike) -> Path:
    """The folder itself, or a download of the Hub's model of that name."""
    if as_path(model).is_dir():
        return as_path(model)
    name, missing = str(model), f"there is no folder {model}"
    if (
        not isinstance(model, str)
        or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)
        or Path(name.split("/")[0]).exists()
    ):
        raise UserError(missing)
    import huggingface_hub  # slow to import, and most models are folders

    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=list(FILES)))
    except Exception as error:  # the Hub's own errors, and those of whichever HTTP library it uses
        raise UserError(f"{missing}, and the Hub gave no model of that name ({type(error).__name__})") from None


def read(folder: Path) -> tuple[BertConfig, dict[str, Any]]:
    """The config and the parameters. A head is left out if none of its tensors is there."""
    family, config = _read_config(folder / "config.json")
    tensors = {canonical(name, family): value for name, value in _read_tensors(folder).items()}
    shapes = flatten_dict(jax.eval_shape(lambda: init_bert(Bert(config), jax.random.key(0)))["params"], sep="/")
    names = {path: canonical(tensor_name(path, family), family) for path in shapes}
    absent = set(HEADS) - {path.split("/")[0] for path, name in names.items() if name in tensors}
    params = {}
    for path, name in names.items():
        if path.split("/")[0] in absent:
            continue
        if name not in tensors:
            raise UserError(f"{folder / WEIGHTS} lacks the tensor {name}")
        params[path] = _transposed(path, tensors[name]).astype(np.float32, copy=False)
        if params[path].shape != shapes[path].shape:
            raise UserError(
                f"the tensor {name} in {folder} has the shape {tensors[name].shape}, against its config.json"
            )
    if any(f".layer.{config.layers}." in name for name in tensors):
        raise UserError(f"{folder / WEIGHTS} has more layers than the {config.layers} in its config.json")
    return config, {"params": unflatten_dict(params, sep="/")}


def obstacles(config: BertConfig, parts: list[str]) -> list[str]:
    """The options of a model that no stock transformers class can express."""
    allowed = {"positions": ("learned", "rope"), "norm": ("post",)}
    found = [f"{flag(name)} {getattr(config, name)}" for name in allowed if getattr(config, name) not in allowed[name]]
    if not config.types and (config.positions == "rope" or config.norm_epsilon != 1e-12):  # DistilBERT has neither
        found.append("--types 0")
    return found + [f"its own {part}" for part in parts]


def write(
    out: Path,
    config: BertConfig,
    params: dict[str, Any],
    tokenizer: wordpiece.WordPiece,
    length: int,
    head: PublishedHead | None = None,
) -> None:
    """`length` is the most tokens that the model was trained on."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"--out {out} is in use; give a new or empty folder")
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

    if not is_remote(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=None if is_remote(out) else out.parent) as scratch:
        partial = Path(scratch, "model")
        partial.mkdir()
        (partial / "config.json").write_text(json.dumps(fields, indent=2) + "\n")
        (partial / WEIGHTS).write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
        inputs = ["input_ids", *["token_type_ids"] * bool(config.types), "attention_mask"]
        tokenizer.save(partial, model_max_length=length, model_input_names=inputs)
        if is_remote(out):
            copy_files(partial, out, last=FILES[0])
        else:
            os.replace(partial, out)


def _transposed(path: str, tensor: np.ndarray) -> np.ndarray:
    """PyTorch keeps a linear layer's matrix with its outputs first."""
    return tensor.T if path.endswith("kernel") else tensor


def _read_config(path: Path) -> tuple[str, BertConfig]:
    saved = read_json(path)
    family = saved.get("model_type", "bert")
    if family not in FIELDS:
        raise UserError(f"{path} describes a {family} model; tfm reads {', '.join(FIELDS)}")
    plain = _PLAIN | {"embedding_size": saved.get("hidden_size")}
    for name, value in plain.items():
        if saved.get(name) not in (None, value):
            raise UserError(f"{path} has {name} = {saved[name]}, which tfm does not support")
    fields: dict[str, Any] = {
        "norm_epsilon": 1e-12,
        "types": 0 if family == "distilbert" else 2,
        "activation": "gelu",
        "dropout": 0.1,
    }
    for ours, theirs in FIELDS[family].items():
        if theirs not in saved and ours not in fields:
            raise UserError(f"{path} has no {theirs}, so it is not the config of a run or of a {family} model")
        fields[ours] = saved.get(theirs, fields.get(ours))
    fields |= {"positions": "rope" if family == "roformer" else "learned", "norm": "post", "init_deviation": 0.02}
    try:
        return family, BertConfig().updated(fields)
    except UserError as error:
        raise UserError(f"{path} cannot be used: {error}") from None


def _read_tensors(folder: Path) -> dict[str, np.ndarray]:
    if not (folder / WEIGHTS).exists():
        raise UserError(
            f"{folder} has no {WEIGHTS}, and tfm never opens a pickle such as pytorch_model.bin; "
            "load it in transformers and call save_pretrained, which writes safetensors"
        )
    try:
        return safetensors.numpy.load_file(folder / WEIGHTS)
    except safetensors.SafetensorError as error:
        raise UserError(f"{folder / WEIGHTS} is damaged: {error}") from None
