"""The heads of transformers' classes for sequence classification, token classification and question answering."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from tfm.interop.huggingface.bert import BertLayout
from tfm.interop.huggingface.layout import Fields, misshapen
from tfm.interop.huggingface.weights import Tensors
from tfm.models.bert import Bert, BertConfig
from tfm.models.heads import Kind, make_head

SUFFIXES: dict[Kind, str] = {
    "text": "ForSequenceClassification",
    "token": "ForTokenClassification",
    "span": "ForQuestionAnswering",
}
# The config field in which an export keeps what transformers has no field for.
OURS = "tfm"
MULTI_LABEL = "multi_label_classification"


class PublishedHead(NamedTuple):
    kind: Kind
    params: dict[str, Any]
    metadata: dict[str, Any]  # `labels`, if it gives any
    options: dict[str, Any]

    def fields(self) -> Fields:
        metadata = dict(self.metadata)
        labels = metadata.pop("labels", ["score"] if self.kind == "text" else ["start", "end"])
        fields = {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}
        fields[OURS] = {"facts": metadata, "options": self.options}
        problem = "regression" if len(labels) == 1 else "single_label_classification"
        problem = MULTI_LABEL if metadata.get("multi_label") else problem
        return fields | ({"problem_type": problem} if self.kind == "text" else {})


def read_head(layout: BertLayout, saved: Fields, config: BertConfig, tensors: Tensors) -> PublishedHead | None:
    """None if the model has no head, or one that gives several numbers at once."""
    classes, problem = saved.get("architectures") or [""], saved.get("problem_type")
    kind = next((kind for kind, suffix in SUFFIXES.items() if str(classes[0]).endswith(suffix)), None)
    if not kind:
        return None
    names, named = layout.head_names(kind), saved.get("id2label") or {}
    count = len(tensors.take(f"{names['output']}.bias"))
    if kind != "span" and named and set(named) != set(map(str, range(count))):
        raise misshapen(tensors, f"{names['output']}.bias", (count,))
    if problem == "regression" and count > 1:
        return None
    shapes = jax.eval_shape(
        make_head(Bert(config), kind, count).init, jax.random.key(0), jnp.zeros((1, 1, config.width))
    )
    params = layout.read_params(saved, tensors, shapes["params"], names)
    kept = saved.get(OURS, {"facts": {}, "options": {}})
    labels = [str(named.get(str(number), f"LABEL_{number}")) for number in range(count)]
    metadata = kept["facts"] | ({"labels": labels} if kind != "span" and count > 1 else {})
    if kind == "text" and problem == MULTI_LABEL:
        metadata |= {"labels": labels, "multi_label": True}
    return PublishedHead(kind, params, metadata, kept["options"])
