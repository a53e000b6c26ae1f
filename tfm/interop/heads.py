"""The heads of transformers' classes for sequence classification, token classification and question answering."""

from typing import Any, Literal, NamedTuple

import numpy as np
import safetensors

from tfm.data.readers.text import read_json
from tfm.errors import UserError
from tfm.interop.huggingface import WEIGHTS
from tfm.runtime.paths import Path

Kind = Literal["text", "token", "span"]
SUFFIXES: dict[Kind, str] = {
    "text": "ForSequenceClassification",
    "token": "ForTokenClassification",
    "span": "ForQuestionAnswering",
}
_TEXT_LAYERS = {
    "bert": {"hidden": "bert.pooler.dense", "output": "classifier"},
    "distilbert": {"hidden": "pre_classifier", "output": "classifier"},
    "roformer": {"hidden": "classifier.dense", "output": "classifier.out_proj"},
}
# The config field in which an export keeps what transformers has no field for.
OURS = "tfm"


class PublishedHead(NamedTuple):
    kind: Kind
    params: dict[str, Any]
    metadata: dict[str, Any]  # `labels`, unless it gives a number or a span
    options: dict[str, Any]

    def tensors(self, family: str) -> dict[str, np.ndarray]:
        found = {}
        for ours, theirs in _layers(self.kind, family).items():
            found[f"{theirs}.weight"] = np.ascontiguousarray(np.asarray(self.params[ours]["kernel"]).T)
            found[f"{theirs}.bias"] = np.asarray(self.params[ours]["bias"])
        return found

    def fields(self) -> dict[str, Any]:
        metadata = dict(self.metadata)
        labels = metadata.pop("labels", ["score"] if self.kind == "text" else ["start", "end"])
        fields = {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}
        fields[OURS] = {"facts": metadata, "options": self.options}
        problem = "regression" if len(labels) == 1 else "single_label_classification"
        return fields | ({"problem_type": problem} if self.kind == "text" else {})


def read_head(folder: Path, width: int) -> PublishedHead | None:
    """None if the model has no head, or one that gives several labels or numbers at once."""
    saved = read_json(folder / "config.json")
    classes, problem = saved.get("architectures") or [""], saved.get("problem_type")
    kind = next((kind for kind, suffix in SUFFIXES.items() if classes[0].endswith(suffix)), None)
    if not kind or problem == "multi_label_classification":
        return None
    params = {}
    with safetensors.safe_open(folder / WEIGHTS, "numpy") as file:
        for ours, theirs in _layers(kind, saved.get("model_type", "bert")).items():
            if missing := {f"{theirs}.weight", f"{theirs}.bias"} - set(file.keys()):
                raise UserError(f"{folder / WEIGHTS} lacks the tensor {min(missing)}")
            weight, bias = (file.get_tensor(f"{theirs}.{part}").astype(np.float32) for part in ("weight", "bias"))
            params[ours] = {"kernel": weight.T, "bias": bias}
    count, named = len(bias), saved.get("id2label") or {}
    if weight.shape != (count, width) or (kind != "span" and named and set(named) != set(map(str, range(count)))):
        raise UserError(f"the tensor {theirs}.weight in {folder} has the shape {weight.shape}, against its config.json")
    if problem == "regression" and count > 1:
        return None
    kept = saved.get(OURS, {"facts": {}, "options": {}})
    labels = [str(named.get(str(number), f"LABEL_{number}")) for number in range(count)]
    metadata = kept["facts"] | ({"labels": labels} if kind != "span" and count > 1 else {})
    return PublishedHead(kind, params, metadata, kept["options"])


def _layers(kind: Kind, family: str) -> dict[str, str]:
    return _TEXT_LAYERS[family] if kind == "text" else {"output": "classifier" if kind == "token" else "qa_outputs"}
