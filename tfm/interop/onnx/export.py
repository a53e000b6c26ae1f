"""A BERT as a folder for ONNX Runtime, with the files that transformers and sentence-transformers look for."""

import json
import pathlib
from collections.abc import Mapping
from typing import Any

import jax
from tokenizers import Tokenizer, normalizers

from tfm.data.readers.text import read_json
from tfm.data.tokenizers import pipeline, tokenizer_config
from tfm.errors import UserError
from tfm.interop.huggingface import sentence_transformers
from tfm.interop.huggingface.encoders import EncoderLayout
from tfm.interop.huggingface.folders import layout_for
from tfm.interop.huggingface.heads import PLAIN, PublishedHead
from tfm.interop.huggingface.layout import CONFIG, Published, write_json
from tfm.interop.limits import own_parts
from tfm.interop.onnx.files import DENSE, LABELS, MODEL
from tfm.runtime import extras
from tfm.runtime.console import say
from tfm.runtime.paths import Finish, Path, new_folder


def write_onnx(out: Path, model: Published, overrides: Mapping[str, Any], in_int8: bool, finish: Finish) -> None:
    if overrides:
        raise UserError(f"the export to ONNX cannot express a model with {' and '.join(own_parts(overrides))}")
    extras.require("onnx", "onnx", "--format onnx")
    if in_int8:
        extras.require("onnxruntime", "onnx", "--quantize")
    from tfm.interop.onnx.encoder import write_dense, write_model

    config: Any = model.config
    head, options = model.head, EncoderLayout.tokenizer_options(model)
    metadata = head.metadata if head else {}
    with new_folder(out, last=MODEL) as folder:
        write_model(pathlib.Path(folder / MODEL), config, jax.device_get(model.params["params"]), head, in_int8)
        if metadata.get("layers"):
            write_dense(pathlib.Path(folder / DENSE), config.width, jax.device_get(head))
        options["model_max_length"] = min(model.length, metadata.get("length") or model.length)
        if metadata.get("lowercase"):
            _save_lowering(model.tokenizer, folder, options)
        else:
            model.tokenizer.save(folder, **options)
        _write_configs(folder, model)
        if "labels" in metadata:
            (folder / LABELS).write_bytes((json.dumps(metadata["labels"], ensure_ascii=False) + "\n").encode())
        finish(folder)
    if any(metadata.get("prompts", {}).values()):
        default = metadata["prompts"].get(metadata["default_prompt"])
        which = f"{default!r} or another of the prompts" if default else "one of the prompts"
        say(f"start each text with {which} in {out / sentence_transformers.MODEL_CONFIG}")


def _write_configs(folder: Path, model: Published) -> None:
    """The graph is what computes, so the config of the nearest family will do. With no head, it takes the mean."""
    layout = layout_for(model.config)
    fields = layout.their_fields(model.config, model.tokenizer.pad_id) | layout.more_fields(model, {})
    write_json(folder / CONFIG, fields)
    plain = PLAIN | {"length": model.length, "similarity": "cosine"}
    head = model.head or PublishedHead("vector", {}, plain, {})
    if head.kind == "vector":
        sentence_transformers.write_modules(folder, head, model.config.width)


def _save_lowering(tokenizer: Any, folder: Path, options: Mapping[str, Any]) -> None:
    """With a first step that lowers the case. Only transformers' generic class keeps the steps of the file."""
    generic = {"tokenizer_class": tokenizer_config.GENERIC[0]}
    tokenizer.save(folder, **options, **generic)
    file, config = folder / pipeline.FILE, folder / tokenizer_config.FILES[0]
    saved = Tokenizer.from_file(str(file))
    saved.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [saved.normalizer])])
    saved.save(str(file))
    write_json(config, read_json(config) | generic)
