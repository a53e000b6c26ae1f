"""The heads of transformers' classes for sequence classification, token classification and question answering."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tfm.models.heads import Kind


SUFFIXES: dict[Kind, str] = {
    "text": "ForSequenceClassification",
    "token": "ForTokenClassification",
    "span": "ForQuestionAnswering",
}
# The config field in which an export keeps what transformers has no field for.
OURS = "tfm"
MULTI_LABEL = "multi_label_classification"
IDENTITY = "torch.nn.modules.linear.Identity"
# What sentence-transformers' modules can say, for a model that has none.
PLAIN = {"pooling": "mean", "layers": [], "normalize": False, "prompts": {}, "default_prompt": None, "lowercase": False}


class PublishedHead(NamedTuple):
    kind: Kind
    params: dict[str, Any]
    metadata: dict[str, Any]  # `labels`, if it gives any
    options: dict[str, Any]

    def fields(self) -> dict[str, Any]:
        metadata = dict(self.metadata)
        labels = metadata.pop("labels", ["score"] if self.kind == "text" else ["start", "end"])
        fields = {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}
        fields[OURS] = {"facts": metadata, "options": self.options}
        problem = "regression" if len(labels) == 1 else "single_label_classification"
        problem = MULTI_LABEL if metadata.get("multi_label") else problem
        if self.kind == "text" and problem == "regression":  # or else `CrossEncoder` would add a sigmoid
            fields["sentence_transformers"] = {"activation_fn": IDENTITY}
        return fields | ({"problem_type": problem} if self.kind == "text" else {})
