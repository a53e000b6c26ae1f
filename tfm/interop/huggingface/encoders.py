"""What transformers' encoders share: heads for pretraining and for tasks, type ids, and sentence-transformers."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from tfm.data.readers.text import read_json
from tfm.data.tokenizers import tokenizer_config
from tfm.data.tokenizers.kinds import ForEncoders
from tfm.interop.huggingface import sentence_transformers
from tfm.interop.huggingface.heads import MULTI_LABEL, OURS, SUFFIXES, PublishedHead
from tfm.interop.huggingface.layout import CONFIG, Fields, Layout, Names, Published, misshapen, tensor_name
from tfm.interop.huggingface.weights import Tensors
from tfm.layers.config import TransformerConfig
from tfm.models.bert import HEADS, Bert, BertConfig, init_bert
from tfm.models.heads import HEAD, make_head
from tfm.runtime.console import say
from tfm.runtime.devices import Params
from tfm.runtime.paths import Path
from tfm.runtime.traces import shapes_of


class EncoderLayout(Layout):
    task = "masked_lm"
    config = BertConfig

    stem: ClassVar[str]  # of the names of its classes
    pretraining_heads: ClassVar[Names]
    text_head: ClassVar[Names]
    summary_activation: ClassVar[str | None]  # in that head; None if it is that of the blocks

    def head_names(self, kind: str) -> Names:
        """Of a task's head."""
        return self.text_head if kind == "text" else {"output": "classifier" if kind == "token" else "qa_outputs"}

    def text_activation(self, saved: Fields) -> str | None:
        return self.summary_activation

    def shows_its_head(self, path: str) -> bool:
        """Whether a model with the tensor of this parameter has its pretraining head."""
        return True

    def shapes(self, config: Any, tensors: Tensors) -> Params:
        """A pretraining head is left out if none of its tensors is there."""
        init = partial(init_bert, Bert(config), heads=self._heads())
        shapes = shapes_of(init, identity=init)["params"]
        names = self.names(config)
        paths = [path for path in flatten_dict(shapes, sep="/") if self.shows_its_head(path)]
        found = {path.partition("/")[0] for path in paths if self.spelling(tensor_name(names, path)[0]) in tensors}
        return {part: shape for part, shape in shapes.items() if part in found or part not in HEADS}

    def completed(self, model: Published, folder: Path, tokenizer_class: str, tensors: Tensors) -> Published:
        config, length = model.config, model.length
        tokenizer = ForEncoders.load(folder, tokenizer_class)
        if config.types > 1:
            options = tokenizer_config.read_tokenizer_config(folder) | {"tokenizer_class": tokenizer_class}
            config = config.updated({"type_ids": tokenizer_config.gives_type_ids(options)})
        if not (head := self._read_head(read_json(folder / CONFIG), config, tensors)):
            length = min(max(length, sentence_transformers.read_length(folder) or 0), config.max_length)
            head = sentence_transformers.read_modules(folder, config.width, length)
        return model._replace(config=config, tokenizer=tokenizer, length=length, head=head)

    def our_fields(self, saved: Fields) -> Fields:
        """The head's activation is named only if it is not the default, so that a model equals its own export."""
        fields = super().our_fields(saved)
        plain = Bert(BertConfig(**{name: fields[name] for name in ("positions", "types", "activation")}))
        activation = self.text_activation(saved) or plain.config.nonlinearity
        return fields | {"summary_activation": None if activation == plain.summary_activation else activation}

    def obstacles(self, config: TransformerConfig) -> list[str]:
        """An export's tokenizer says whether there are type ids."""
        return super().obstacles(config.updated({"type_ids": True}))

    def kept_params(self, model: Published) -> Params:
        """A task's head takes the place of the pretraining ones."""
        params = model.params["params"]
        dropped = {HEAD, *HEADS} if _task_head(model) else {HEAD}
        lacking = [part for part in HEADS if part in params and part not in {*dropped, *self._heads()}]
        if lacking:
            say(f"{self.stem} has no {' or '.join(lacking).replace('_', '-')} head, so the export leaves that out")
        return {name: part for name, part in params.items() if name not in {*dropped, *lacking}}

    def more_fields(self, model: Published, params: Params) -> Fields:
        start, end = model.tokenizer.cls_id, model.tokenizer.sep_id
        ids = {"bos_token_id": start, "cls_token_id": start, "eos_token_id": end, "sep_token_id": end}
        if head := _task_head(model):
            return {"architectures": [self.stem + SUFFIXES[head.kind]]} | ids | head.fields()
        suffix = "ForPreTraining" if "next_sentence" in params else "ForMaskedLM" if "masked_lm" in params else "Model"
        return {"architectures": [self.stem + suffix]} | ids

    def more_tensors(self, model: Published, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        head = _task_head(model)
        return self.write_params(head.params, self.head_names(head.kind), {}) if head else {}

    @staticmethod
    def tokenizer_options(model: Published) -> Fields:
        type_ids = ["token_type_ids"] if model.config.reads_type_ids else []
        options = {"model_max_length": model.length, "model_input_names": ["input_ids", *type_ids, "attention_mask"]}
        if model.head and model.head.kind == "token":  # each word was read after a space
            options["add_prefix_space"] = True
        if model.head and "ranks" in model.head.metadata:  # `CrossEncoder` cuts a pair there
            options["model_max_length"] = model.head.options["length"] or model.length
        return options

    def write_more_files(self, folder: Path, model: Published) -> None:
        if model.head and model.head.kind == "vector":
            sentence_transformers.write_modules(folder, model.head, model.config.width)

    def _heads(self) -> tuple[str, ...]:
        """The pretraining heads that the family has."""
        return tuple(head for head in HEADS if any(ours.startswith(head) for ours in self.pretraining_heads))

    def _read_head(self, saved: Fields, config: BertConfig, tensors: Tensors) -> PublishedHead | None:
        """None if the model has no head, or one that gives several numbers at once."""
        classes, problem = saved.get("architectures") or [""], saved.get("problem_type")
        kind = next((kind for kind, suffix in SUFFIXES.items() if str(classes[0]).endswith(suffix)), None)
        if not kind:
            return None
        names, named = self.head_names(kind), saved.get("id2label") or {}
        count = len(tensors.take(f"{names['output']}.bias"))
        if kind != "span" and named and set(named) != set(map(str, range(count))):
            raise misshapen(tensors, f"{names['output']}.bias", (count,))
        if problem == "regression" and count > 1:
            return None
        module = make_head(Bert(config), kind, count)
        shapes = jax.eval_shape(module.init, jax.random.key(0), jnp.zeros((1, 1, config.width)))
        params = self.read_params(saved, tensors, shapes["params"], names)
        kept = saved.get(OURS, {"facts": {}, "options": {}})
        labels = [str(named.get(str(number), f"LABEL_{number}")) for number in range(count)]
        metadata = kept["facts"] | ({"labels": labels} if kind != "span" and count > 1 else {})
        if kind == "text" and problem == MULTI_LABEL:
            metadata |= {"labels": labels, "multi_label": True}
        return PublishedHead(kind, params, metadata, kept["options"])


def _task_head(model: Published) -> PublishedHead | None:
    """One for which transformers has a class."""
    return model.head if model.head and model.head.kind in SUFFIXES else None
