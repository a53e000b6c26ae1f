"""The modules that sentence-transformers puts after an encoder: pooling, Dense layers, and scaling to length 1."""

import json
import re
from typing import Any

import numpy as np
import safetensors.numpy

from tfm.data.readers.text import read_json
from tfm.errors import UserError
from tfm.interop.heads import PublishedHead
from tfm.interop.layout import Fields, Unsupported, require_only, unsupported
from tfm.interop.weights import WEIGHTS, Tensors
from tfm.runtime.paths import Path

MODULES, ENCODER_CONFIG, MODEL_CONFIG = "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"
_POOLINGS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}
_ACTIVATIONS = {
    "torch.nn.modules.linear.Identity": None,
    "torch.nn.modules.activation.Tanh": "tanh",
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.GELU": "gelu",
    "torch.nn.modules.activation.SiLU": "silu",
}
_ON_THE_VECTOR = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}


def is_read(name: str) -> bool:
    return name in (MODULES, ENCODER_CONFIG, MODEL_CONFIG) or bool(
        re.fullmatch(rf"\d+_\w+/(config.json|{WEIGHTS})", name)
    )


def read_modules(folder: Path, width: int, limit: int) -> PublishedHead | None:
    """`limit` is the most tokens that the encoder takes.

    If we lack a module, the metadata has a `refusal`. It waits for `embed`, since the encoder has other uses.
    """
    if not (folder / MODULES).exists():
        return None
    encoder, model = (
        read_json(folder / name) if (folder / name).exists() else {} for name in (ENCODER_CONFIG, MODEL_CONFIG)
    )
    length, prompts, default = (
        encoder.get("max_seq_length") or limit,
        model.get("prompts") or {},
        model.get("default_prompt_name"),
    )
    if not isinstance(length, int) or length < 4:
        raise unsupported(folder / ENCODER_CONFIG, "max_seq_length", repr(length))
    if not isinstance(prompts, dict) or (default is not None and not isinstance(prompts.get(str(default)), str)):
        raise UserError(f"{folder / MODEL_CONFIG} has no text among its prompts for default_prompt_name = {default}")
    metadata = {
        "length": min(length, limit),
        "prompts": prompts,
        "default_prompt": default,
        "lowercase": bool(encoder.get("do_lower_case")),
        "similarity": model.get("similarity_fn_name"),
    }
    try:
        _require(folder / MODEL_CONFIG, model, {"truncate_dim": None, "model_type": "SentenceTransformer"})
        found, params = _read_chain(folder, width, has_prompt=bool(prompts.get(default)))
    except UserError as error:
        found, params = {"refusal": str(error)}, {}
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        found, params = {"refusal": f"the modules in {folder} are damaged ({error!r})"}, {}
    return PublishedHead("vector", params, metadata | found, {})


def _read_chain(folder: Path, width: int, has_prompt: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    modules = json.loads((folder / MODULES).read_bytes())
    metadata: dict[str, Any] = {"layers": [], "normalize": False}
    params: dict[str, Any] = {}
    for number, module in enumerate(modules):
        package, kind = module["type"].partition(".")[0], module["type"].rpartition(".")[2]
        allowed = [["Transformer"], ["Pooling"], ["Dense", "Dropout", "Normalize"]][min(number, 2)]
        if package != "sentence_transformers" or kind not in allowed or metadata["normalize"]:
            raise UserError(f"{folder / MODULES} has {module['type']} as module {number}, which tfm does not support")
        if kind == "Pooling":
            metadata["pooling"] = _read_pooling(folder / module["path"] / "config.json", has_prompt)
        elif kind == "Dense":
            layer, params[f"layer_{len(params)}"] = _read_dense(folder / module["path"], width)
            metadata["layers"].append(layer)
            width = layer[0]
        metadata["normalize"] = kind == "Normalize"
    if "pooling" not in metadata:
        raise UserError(f"{folder / MODULES} has no Pooling module")
    return metadata, params


def _read_pooling(file: Path, has_prompt: bool) -> str:
    saved = read_json(file)
    _require(file, saved, {"include_prompt": True} if has_prompt else {})
    older = [_POOLINGS.get(name, name) for name, on in saved.items() if name.startswith("pooling_mode_") and on]
    modes = np.atleast_1d(saved.get("pooling_mode") or older or "mean").tolist()
    if modes not in (["cls"], ["mean"]):
        raise unsupported(file, "pooling", " and ".join(modes))
    return modes[0]


def _read_dense(folder: Path, width: int) -> tuple[list[Any], dict[str, np.ndarray]]:
    file = folder / "config.json"
    saved, tensors = read_json(file), Tensors(folder)
    _require(file, saved, _ON_THE_VECTOR | {"use_residual": False, "in_features": width})
    if saved["activation_function"] not in _ACTIVATIONS:
        raise unsupported(file, "activation_function", saved["activation_function"])
    params = {"kernel": tensors.take("linear.weight").T}
    if use_bias := saved.get("bias", True):
        params["bias"] = tensors.take("linear.bias")
    return [params["kernel"].shape[1], _ACTIVATIONS[saved["activation_function"]], use_bias], params


def _require(file: Path, saved: Fields, only: Fields) -> None:
    try:
        require_only(saved, only)
    except Unsupported as error:
        raise unsupported(file, str(error), saved[str(error)]) from None


def write_modules(folder: Path, head: PublishedHead, width: int) -> None:
    """In the older form, which every version of sentence-transformers reads."""
    metadata, modules = (
        head.metadata,
        [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}],
    )

    def write(name: str, content: Any) -> None:
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")

    def add(kind: str, config: Fields) -> Path:
        number = len(modules)
        path = f"{number}_{kind}"
        modules.append(
            {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
        )
        (folder / path).mkdir()
        write(f"{path}/config.json", config)
        return folder / path

    add(
        "Pooling",
        {"word_embedding_dimension": width} | {name: x == metadata["pooling"] for name, x in _POOLINGS.items()},
    )
    for n, (features, activation, use_bias) in enumerate(metadata["layers"]):
        function = next(name for name, ours in _ACTIVATIONS.items() if ours == activation)
        config = {"in_features": width, "out_features": features, "bias": use_bias, "activation_function": function}
        layer = head.params[f"layer_{n}"]
        tensors = {"linear.weight": layer["kernel"].T} | ({"linear.bias": layer["bias"]} if use_bias else {})
        content = safetensors.numpy.save(
            {name: np.array(x, order="C") for name, x in tensors.items()}, {"format": "pt"}
        )
        (add("Dense", config) / WEIGHTS).write_bytes(content)
        width = features
    if metadata["normalize"]:
        add("Normalize", {})
    write(MODULES, modules)
    write(ENCODER_CONFIG, {"max_seq_length": metadata["length"], "do_lower_case": metadata["lowercase"]})
    prompts = {"prompts": metadata["prompts"], "default_prompt_name": metadata["default_prompt"]}
    write(MODEL_CONFIG, prompts | {"similarity_fn_name": metadata["similarity"]})
