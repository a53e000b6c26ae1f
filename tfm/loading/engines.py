"""Opens an export, for ONNX Runtime or CTranslate2 to run. It imports no JAX."""

from dataclasses import replace
from typing import Any

from tfm.catalogue import BY_TASK, imported, problem_named
from tfm.config import Config
from tfm.errors import UserError
from tfm.inference.exports import FILE, Manifest
from tfm.inference.model import Model, Provenance
from tfm.layers.config import TransformerConfig
from tfm.runs.spec import ModelSpec, Schema
from tfm.runs.spec_file import spec_of
from tfm.runtime.paths import Path, PathLike, as_path, for_users, is_remote
from tfm.training.config import TrainingConfig

ENGINES = {
    "onnx": "inference.onnx_network:OnnxNetwork",
    "ctranslate2": "tasks.translate.ctranslate2_network:CTranslate2Network",
}


def open_export(given: PathLike, jax_options: list[str]) -> Model:
    """`jax_options` are the names of those that the user gave, and that only JAX could follow."""
    if jax_options:
        raise UserError(f"{given} is an export, so {jax_options[0]} does not apply; leave it out")
    if is_remote(given):
        raise UserError(f"{given} is an export, which its engine reads from a disk; copy it to this machine")
    folder = as_path(given)
    manifest = Manifest.read(folder)
    if manifest.format not in ENGINES:
        raise UserError(f"{folder / FILE} is for {manifest.format}, which this tfm does not know; upgrade tfm")
    spec = _spec(manifest, folder)
    entry = BY_TASK[spec.backbone or spec.task]
    tokenizer = imported(entry.tokenizer).load(folder)
    if tokenizer.digest != spec.tokenizer:
        raise UserError(f"the tokenizer in {folder} is not the one that was exported; put that back")

    provenance = Provenance(for_users(folder), spec.preset)
    network = imported(ENGINES[manifest.format]).open(provenance.folder, spec, tokenizer)
    network = replace(network, precision=manifest.quantize or "float32")
    model = imported(entry.model)(tokenizer, network, provenance)
    if not spec.backbone:
        return model
    problem = problem_named(spec.task).of(dict(spec.facts), spec.options, tokenizer, spec.limits.length)
    return imported("tasks.finetune.model:predictor_of")(model, problem, {})


def _spec(manifest: Manifest, folder: Path) -> ModelSpec:
    task, backbone = manifest.spec["task"], manifest.spec["backbone"]
    problem: Any = backbone and problem_named(task)
    options, facts = (problem.Options, (*problem.facts, "ignored")) if problem else (Config, ())
    limits = imported(BY_TASK[backbone or task].limits)
    return spec_of(manifest.spec, Schema(TransformerConfig, TrainingConfig, options, limits, facts), folder / FILE)
