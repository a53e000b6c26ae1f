"""The model card of an export: its `README.md`, with the metadata that Hugging Face's Hub reads."""

from typing import Any, NamedTuple

import jax

from tfm import __version__
from tfm.inference.model import Model
from tfm.interop.huggingface.hub import CARD
from tfm.runs.folder import Run
from tfm.runs.lineage import Base, Lineage, lineage_of
from tfm.runtime.console import counted, json_line
from tfm.runtime.paths import Path, as_path
from tfm.training.records import METRICS, UNSAID, format_score, read_validations

LIBRARIES = {"onnx": "ONNX Runtime", "ctranslate2": "CTranslate2", "huggingface": "transformers"}


class Use(NamedTuple):
    """What a kind of model is for."""

    noun: str
    pipeline: str  # the Hub's name for its task
    command: str  # of tfm, with its input


def write_card(folder: Path, model: Model, use: Use, format: str, quantize: str | None, facts: dict[str, Any]) -> None:
    """`facts` are what its user has to know, such as its labels."""
    lineage = lineage_of(model.folder)
    sections = [
        _metadata(lineage.base, use, format),
        f"# {use.noun.capitalize()} for {LIBRARIES[format]}",
        _size(model, quantize),
        *([f"```json\n{json_line(facts)}\n```"] if facts else []),
        "## What it started from",
        _origins(lineage),
        "## Scores",
        _scores(model, quantize),
        "## How to use it",
        f"In this folder, with tfm installed:\n\n```sh\n{use.command}\n```",
        f'In Python, `tfm.load(".")` opens it. Without tfm, {_loader(format, use)}.',
    ]
    (folder / CARD).write_bytes(("\n\n".join(sections) + "\n").encode())


def _metadata(base: Base, use: Use, format: str) -> str:
    """It has no licence of its own, which only its owner can choose."""
    tags = ["tfm"] if format == "huggingface" else ["tfm", format]
    fields = {"pipeline_tag": use.pipeline, "tags": tags} | ({"base_model": base.name} if base.name else {})
    return "\n".join(["---", *(f"{name}: {json_line(value)}" for name, value in fields.items()), "---"])


def _size(model: Model, quantize: str | None) -> str:
    config, weights = model.network.config, sum(x.size for x in jax.tree.leaves(model.params))
    blocks = counted(config.layers, "block")
    if hasattr(config, "decoder_depth"):
        blocks += f" in its encoder and {config.decoder_depth} in its decoder"
    return (
        f"This model was exported by tfm {__version__}, in {quantize or 'float32'}. "
        f"It has {weights:,} weights, a width of {config.width}, and {blocks}."
    )


def _origins(lineage: Lineage) -> str:
    sentences = [f"Its weights come from {_described(lineage.base)}."]
    sentences += [f"It was distilled from a teacher that comes from {_described(base)}." for base in lineage.teachers]
    return " ".join(sentences)


def _described(base: Base) -> str:
    if base.kind == "scratch":
        return "training from scratch"
    if base.kind == "unknown":
        return "a model of which no record is left, so its licence is not known"
    licence = f"whose licence is `{base.licence}`" if base.licence else "whose licence is not known"
    return f"`{base.name}`, {licence}" if base.name else f"a model in Hugging Face's layout, {licence}"


def _scores(model: Model, quantize: str | None) -> str:
    step = model.provenance.step
    metrics = {} if step is None else read_validations(as_path(model.folder) / METRICS).get(step, {})
    rows = [f"| {name} | {format_score(name, value)} |" for name, value in metrics.items() if name not in UNSAID]
    if not rows:
        return "None were recorded for these weights. `tfm evaluate` scores the model on data of your own."
    origin, _ = Run(model.folder).beginnings()
    is_student = "teacher" in origin.get("data", {})
    data = "held-out text, with its teacher's answers in place of any labels" if is_student else "its validation data"
    rounding = f", before the weights were rounded to {quantize}" if quantize else ""
    return "\n".join([f"These are of step {step:,}, on {data}{rounding}.", "", "| score | value |", "|---|---|", *rows])


def _loader(format: str, use: Use) -> str:
    if format == "onnx":
        return '`onnxruntime.InferenceSession("model.onnx")` runs it on what transformers\' `AutoTokenizer` gives'
    if format == "ctranslate2":
        return '`ctranslate2.Translator(".")` translates the pieces of its tokenizer'
    is_embedder = use.pipeline == "sentence-similarity"
    return '`SentenceTransformer(".")` loads it' if is_embedder else "transformers' `Auto` classes load it"
