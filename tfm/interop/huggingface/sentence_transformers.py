"""The modules that sentence-transformers puts after an encoder: pooling, Dense layers, and scaling to length 1."""

import json
import re
from typing import Any

import numpy as np

from tfm.data.readers.text import read_json
from tfm.errors import UserError
from tfm.interop.huggingface.heads import IDENTITY, SUFFIXES, PublishedHead
from tfm.interop.huggingface.layout import Fields, Unsupported, require_only, unsupported, write_json
from tfm.interop.huggingface.weights import Tensors, write_weights
from tfm.runtime.paths import Path

MODULES, MODEL_CONFIG = "modules.json", "config_sentence_transformers.json"
# The first that has anything in it is read. All but the first are from early versions.
ENCODER_CONFIGS = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_POOLINGS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}
_ACTIVATIONS = {
    IDENTITY: None,
    "torch.nn.modules.activation.Tanh": "tanh",
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.GELU": "gelu",
    "torch.nn.modules.activation.SiLU": "silu",
}
_ON_THE_VECTOR = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}
_PLAIN_ENCODER = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "processing_kwargs": {},
} | dict.fromkeys(("query_length", "document_length", "query_expansion", "tokenizer_name_or_path"))
# The encoder's config may hold arguments for transformers: by their older name, their newer one and the file that they
# override.
_ARGUMENTS = [
    ("config_args", "config_kwargs", "config.json"),
    ("model_args", "model_kwargs", "config.json"),
    ("tokenizer_args", "processor_kwargs", "tokenizer_config.json"),
]
# Arguments that we follow, or that change a vector by no more than its rounding.
_HARMLESS = {"model_max_length", "trust_remote_code", "use_fast", "use_safetensors", "low_cpu_mem_usage"}
_HARMLESS |= {"add_pooling_layer", "attn_implementation", "dtype", "torch_dtype", "use_cache"}
# The ends of the names of classes that are read with a head of their own, whatever modules lie beside them.
_WITH_HEADS = (*SUFFIXES.values(), "LMHeadModel", "MTModel", "ForConditionalGeneration")


def is_read(name: str) -> bool:
    is_of_a_module = bool(re.fullmatch(r"\d+_\w+/config.json", name))
    return is_of_a_module or name in (MODULES, MODEL_CONFIG, *ENCODER_CONFIGS)


def may_have_modules(config: Fields) -> bool:
    """Whether a model with this `config.json` is another model without its `modules.json`."""
    return not any(str(name).endswith(_WITH_HEADS) for name in config.get("architectures") or ())


def read_length(folder: Path) -> int | None:
    """The most tokens that the modules say to read. It overrides the tokenizer's `model_max_length`."""
    if not (folder / MODULES).exists():
        return None
    file, encoder = _read_encoder(folder)
    arguments = _arguments(file, encoder, "tokenizer_args", "processor_kwargs")
    name = "model_max_length" if "model_max_length" in arguments else "max_seq_length"
    length = (encoder | arguments).get(name)
    if length and (not isinstance(length, int) or length < 4):
        raise unsupported(file, name, repr(length))
    return length or None


def read_modules(folder: Path, width: int, limit: int) -> PublishedHead | None:
    """`limit` is the most tokens that the encoder takes.

    If we lack a module, the metadata has a `refusal`. It waits for `embed`, since the encoder has other uses.
    """
    if not (folder / MODULES).exists():
        return None
    file, encoder = _read_encoder(folder)
    model = _read_if_there(folder / MODEL_CONFIG)
    metadata = _read_prompts(folder / MODEL_CONFIG, model) | {
        "length": min(read_length(folder) or limit, limit),
        "lowercase": bool(encoder.get("do_lower_case")),
        "similarity": model.get("similarity_fn_name"),
    }
    try:
        _require(folder / MODEL_CONFIG, model, {"truncate_dim": None, "model_type": "SentenceTransformer"})
        _require_plain_encoder(file, encoder)
        found, params = _read_chain(folder, width)
    except UserError as error:
        found, params = {"refusal": str(error)}, {}
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        found, params = {"refusal": f"the modules in {folder} are damaged ({error!r})"}, {}
    return PublishedHead("vector", params, metadata | found, {})


def _read_if_there(file: Path) -> Fields:
    return read_json(file) if file.exists() else {}


def _read_encoder(folder: Path) -> tuple[Path, Fields]:
    for name in ENCODER_CONFIGS:
        if saved := _read_if_there(folder / name):
            return folder / name, saved
    return folder / ENCODER_CONFIGS[0], {}


def _arguments(file: Path, encoder: Fields, older: str, newer: str) -> Fields:
    name = older if older in encoder else newer
    if not isinstance(arguments := encoder.get(name) or {}, dict):
        raise unsupported(file, name, arguments)
    return arguments


def _require_plain_encoder(file: Path, encoder: Fields) -> None:
    """That the encoder and its tokenizer are as their own files say."""
    _require(file, encoder, _PLAIN_ENCODER)
    for older, newer, overridden in _ARGUMENTS:
        saved = {"padding_side": "right", "truncation_side": "right"} | _read_if_there(file.with_name(overridden))
        for name, value in _arguments(file, encoder, older, newer).items():
            if name not in _HARMLESS and (name not in saved or saved[name] != value):
                raise unsupported(file, f"{older if older in encoder else newer}.{name}", value)
    tokenizer = file.with_name("tokenizer_config.json")
    _require(tokenizer, _read_if_there(tokenizer), {"truncation_side": "right"})


def _read_prompts(file: Path, model: Fields) -> Fields:
    prompts, default = model.get("prompts") or {}, model.get("default_prompt_name")
    if not isinstance(prompts, dict) or not all(isinstance(text, str | None) for text in prompts.values()):
        raise unsupported(file, "prompts", prompts)
    if default is not None and not (isinstance(default, str) and default in prompts):
        raise UserError(f"{file} has no text among its prompts for default_prompt_name = {default}")
    query = prompts.get("query") or ""
    document = prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or ""
    found = {"prompts": prompts, "default_prompt": default}
    return found | ({"search_prompts": [query, document]} if query or document else {})


def _read_chain(folder: Path, width: int) -> tuple[dict[str, Any], dict[str, Any]]:
    modules = json.loads((folder / MODULES).read_bytes())
    metadata: dict[str, Any] = {"layers": [], "normalize": False}
    params: dict[str, Any] = {}
    for number, module in enumerate(modules):
        package, kind = module["type"].partition(".")[0], module["type"].rpartition(".")[2]
        allowed = [["Transformer"], ["Pooling"], ["Dense", "Dropout", "Normalize"]][min(number, 2)]
        if package != "sentence_transformers" or kind not in allowed or metadata["normalize"]:
            raise UserError(f"{folder / MODULES} has {module['type']} as module {number}, which tfm does not support")
        if kind == "Pooling":
            metadata |= _read_pooling(folder / module["path"] / "config.json")
        elif kind == "Dense":
            layer, params[f"layer_{len(params)}"] = _read_dense(folder / module["path"], width)
            metadata["layers"].append(layer)
            width = layer[0]
        elif kind == "Normalize":
            file = folder / module["path"] / "config.json"
            _require(file, _read_if_there(file), _ON_THE_VECTOR)
        metadata["normalize"] = kind == "Normalize"
    if "pooling" not in metadata:
        raise UserError(f"{folder / MODULES} has no Pooling module")
    return metadata, params


def _read_pooling(file: Path) -> Fields:
    saved = read_json(file)
    older = [_POOLINGS.get(name, name) for name, on in saved.items() if name.startswith("pooling_mode_") and on]
    modes = np.atleast_1d(saved.get("pooling_mode") or older or "mean").tolist()
    if modes not in (["cls"], ["mean"]):
        raise unsupported(file, "pooling", " and ".join(modes))
    return {"pooling": modes[0]} | ({} if saved.get("include_prompt", True) else {"include_prompt": False})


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
    metadata = head.metadata
    modules = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]

    def add(kind: str, config: Fields) -> Path:
        number = len(modules)
        path = f"{number}_{kind}"
        class_name = f"sentence_transformers.models.{kind}"
        modules.append({"idx": number, "name": str(number), "path": path, "type": class_name})
        (folder / path).mkdir()
        write_json(folder / path / "config.json", config)
        return folder / path

    pooling = {name: ours == metadata["pooling"] for name, ours in _POOLINGS.items()}
    if "include_prompt" in metadata:
        pooling["include_prompt"] = metadata["include_prompt"]
    add("Pooling", {"word_embedding_dimension": width} | pooling)
    for n, (features, activation, use_bias) in enumerate(metadata["layers"]):
        function = next(name for name, ours in _ACTIVATIONS.items() if ours == activation)
        config = {"in_features": width, "out_features": features, "bias": use_bias, "activation_function": function}
        layer = head.params[f"layer_{n}"]
        tensors = {"linear.weight": layer["kernel"].T} | ({"linear.bias": layer["bias"]} if use_bias else {})
        write_weights(add("Dense", config), {name: np.array(x, order="C") for name, x in tensors.items()})
        width = features
    if metadata["normalize"]:
        add("Normalize", {})
    write_json(folder / MODULES, modules)
    encoder = {"max_seq_length": metadata["length"], "do_lower_case": metadata["lowercase"]}
    write_json(folder / ENCODER_CONFIGS[0], encoder)
    prompts = {"prompts": metadata["prompts"], "default_prompt_name": metadata["default_prompt"]}
    write_json(folder / MODEL_CONFIG, prompts | {"similarity_fn_name": metadata["similarity"]})
