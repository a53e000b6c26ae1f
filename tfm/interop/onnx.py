"""A BERT as a folder for ONNX Runtime, with the tokenizer files that transformers reads."""

import json
import pathlib
from collections.abc import Mapping
from typing import Any

import jax

from tfm.errors import UserError
from tfm.interop import huggingface
from tfm.interop.limits import own_parts
from tfm.runtime import extras
from tfm.runtime.console import say
from tfm.runtime.paths import Path, new_folder

MODEL, LABELS = "model.onnx", "labels.json"


def write(out: Path, model: huggingface.Published, overrides: Mapping[str, Any]) -> None:
    if overrides:
        raise UserError(f"the export to ONNX cannot express a model with {' and '.join(own_parts(overrides))}")
    extras.require("onnx", "onnx", "--format onnx")
    from tfm.interop.onnx_encoder import write_model

    config: Any = model.config
    head, options = model.head, huggingface.encoder_tokenizer_options(model)
    metadata = head.metadata if head else {}
    with new_folder(out, last=MODEL) as folder:
        write_model(pathlib.Path(folder / MODEL), config, jax.device_get(model.params["params"]), head)
        model.tokenizer.save(
            folder, **options | {"model_max_length": min(model.length, metadata.get("length") or model.length)}
        )
        if "labels" in metadata:
            (folder / LABELS).write_bytes((json.dumps(metadata["labels"], ensure_ascii=False) + "\n").encode())
    if metadata.get("lowercase"):
        say("this model reads lower case, and its tokenizer does not see to that: lower each text first")
    if prompt := metadata.get("prompts", {}).get(metadata.get("default_prompt")):
        say(f"the tokenizer does not add this model's prompt: start each text with {prompt!r}")
