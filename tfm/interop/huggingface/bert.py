"""BERT, RoFormer and DistilBERT in transformers."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from tfm.interop.huggingface.layout import Fields, Layout, Names, Unsupported, in_blocks, tensor_name
from tfm.interop.huggingface.weights import Tensors
from tfm.layers.config import TransformerConfig
from tfm.layers.positions import sinusoids
from tfm.models.bert import HEADS, Bert, BertConfig, init_bert
from tfm.runtime.devices import Params

_BLOCK = {
    "self_attention/query": "attention.self.query",
    "self_attention/key": "attention.self.key",
    "self_attention/value": "attention.self.value",
    "self_attention/output": "attention.output.dense",
    "norm_self_attention": "attention.output.LayerNorm",
    "feed_forward/expand": "intermediate.dense",
    "feed_forward/contract": "output.dense",
    "norm_feed_forward": "output.LayerNorm",
}
_EMBEDDINGS = {
    "embedding/table": "word_embeddings.weight",
    "embedding/positions": "position_embeddings.weight",
    "types": "token_type_embeddings.weight",
    "embedding_norm": "LayerNorm",
}
_MASKED_LM = {
    "masked_lm/transform": "cls.predictions.transform.dense",
    "masked_lm/norm": "cls.predictions.transform.LayerNorm",
    "masked_lm/bias": "cls.predictions.bias",
}


class BertLayout(Layout):
    model_type = "bert"
    stem = "Bert"
    task = "masked_lm"
    config = BertConfig
    tokenizer_class = "BertTokenizer"
    fields = {
        "vocab_size": "vocab_size",
        "width": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "ffn_width": "intermediate_size",
        "max_length": "max_position_embeddings",
        "activation": "hidden_act",
        "dropout": "hidden_dropout_prob",
        "norm_epsilon": "layer_norm_eps",
        "types": "type_vocab_size",
    }
    defaults = {"layer_norm_eps": 1e-12, "type_vocab_size": 2, "hidden_act": "gelu", "hidden_dropout_prob": 0.1}
    only = {"position_embedding_type": "absolute", "is_decoder": False, "tie_word_embeddings": True}
    fixed = {"positions": "learned", "norm": "post", "init_deviation": 0.02}
    body = "bert."
    tied: ClassVar[tuple[str, ...]] = ("cls.predictions.decoder.weight",)
    preferred = {"cls.predictions.bias": "cls.predictions.decoder.bias"}
    pretraining_heads: ClassVar[Names] = _MASKED_LM | {
        "pooler": "bert.pooler.dense",
        "next_sentence": "cls.seq_relationship",
    }
    text_head: ClassVar[Names] = {"hidden": "bert.pooler.dense", "output": "classifier"}

    def names(self, config: Any) -> Names:
        embeddings = {ours: f"{self.body}embeddings.{theirs}" for ours, theirs in _EMBEDDINGS.items()}
        return {**embeddings, **self.blocks(), **self.pretraining_heads}

    def blocks(self) -> Names:
        return in_blocks("encoder", f"{self.body}encoder.layer", _BLOCK)

    def head_names(self, kind: str) -> Names:
        """Of a task's head."""
        return self.text_head if kind == "text" else {"output": "classifier" if kind == "token" else "qa_outputs"}

    def heads_it_has(self) -> list[str]:
        return [head for head in HEADS if any(ours.startswith(head) for ours in self.pretraining_heads)]

    def shapes(self, config: Any, tensors: Tensors) -> Params:
        """A pretraining head is left out if none of its tensors is there."""
        shapes = jax.eval_shape(lambda: init_bert(Bert(config), jax.random.key(0), tuple(self.heads_it_has())))[
            "params"
        ]
        names = self.names(config)
        paths = [path for path in flatten_dict(shapes, sep="/") if self.shows_its_head(path)]
        found = {path.partition("/")[0] for path in paths if self.spelling(tensor_name(names, path)[0]) in tensors}
        return {part: shape for part, shape in shapes.items() if part in found or part not in HEADS}

    def obstacles(self, config: TransformerConfig) -> list[str]:
        """An export's tokenizer says whether there are type ids."""
        return super().obstacles(config.updated({"type_ids": True}))

    def shows_its_head(self, path: str) -> bool:
        return True

    def architecture(self, params: Params) -> str:
        suffix = "ForPreTraining" if "next_sentence" in params else "ForMaskedLM" if "masked_lm" in params else "Model"
        return self.stem + suffix

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        fields = super().their_fields(config, pad_id)
        if "types" in self.fields:
            fields |= {"type_vocab_size": max(1, config.types), "attention_probs_dropout_prob": 0.0}
        return fields


class RoFormerLayout(BertLayout):
    model_type = "roformer"
    stem = "RoFormer"
    tokenizer_class = "RoFormerTokenizer"
    only = BertLayout.only | {"rotary_value": False}
    fixed = BertLayout.fixed | {"positions": "rope"}
    body = "roformer."
    pretraining_heads = _MASKED_LM
    text_head = {"hidden": "classifier.dense", "output": "classifier.out_proj"}

    def our_fields(self, saved: Fields) -> Fields:
        if saved.get("embedding_size", saved["hidden_size"]) != saved["hidden_size"]:
            raise Unsupported("embedding_size")
        return super().our_fields(saved)

    def more_tensors(self, config: Any, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        waves = sinusoids(config.max_length, config.head_width, interleaved=False)
        return {"roformer.encoder.embed_positions.weight": waves}


class DistilBertLayout(BertLayout):
    model_type = "distilbert"
    stem = "DistilBert"
    fields = {
        "vocab_size": "vocab_size",
        "width": "dim",
        "layers": "n_layers",
        "heads": "n_heads",
        "ffn_width": "hidden_dim",
        "max_length": "max_position_embeddings",
        "activation": "activation",
        "dropout": "dropout",
    }
    defaults = {"activation": "gelu", "dropout": 0.1}
    fixed = BertLayout.fixed | {"types": 0, "norm_epsilon": 1e-12}
    body = "distilbert."
    tied = ("vocab_projector.weight",)
    pretraining_heads = {
        "masked_lm/transform": "vocab_transform",
        "masked_lm/norm": "vocab_layer_norm",
        "masked_lm/bias": "vocab_projector.bias",
    }
    text_head = {"hidden": "pre_classifier", "output": "classifier"}

    def blocks(self) -> Names:
        block = {
            "self_attention/query": "attention.q_lin",
            "self_attention/key": "attention.k_lin",
            "self_attention/value": "attention.v_lin",
            "self_attention/output": "attention.out_lin",
            "norm_self_attention": "sa_layer_norm",
            "feed_forward/expand": "ffn.lin1",
            "feed_forward/contract": "ffn.lin2",
            "norm_feed_forward": "output_layer_norm",
        }
        return in_blocks("encoder", "distilbert.transformer.layer", block)

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        return super().their_fields(config, pad_id) | {"attention_dropout": 0.0}
