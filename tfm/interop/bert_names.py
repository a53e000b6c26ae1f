"""How transformers names what we name: config fields and tensors, for BERT, RoFormer and DistilBERT."""

import re

_BERT_FIELDS = {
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
_DISTILBERT_FIELDS = {
    "vocab_size": "vocab_size",
    "width": "dim",
    "layers": "n_layers",
    "heads": "n_heads",
    "ffn_width": "hidden_dim",
    "max_length": "max_position_embeddings",
    "activation": "activation",
    "dropout": "dropout",
}
FIELDS = {"bert": _BERT_FIELDS, "roformer": _BERT_FIELDS, "distilbert": _DISTILBERT_FIELDS}
CLASSES = {"bert": "Bert", "roformer": "RoFormer", "distilbert": "DistilBert"}

# Our module or parameter: its name in BERT and RoFormer, and in DistilBERT.
_LAYER = {
    "self_attention/query": ("attention.self.query", "attention.q_lin"),
    "self_attention/key": ("attention.self.key", "attention.k_lin"),
    "self_attention/value": ("attention.self.value", "attention.v_lin"),
    "self_attention/output": ("attention.output.dense", "attention.out_lin"),
    "norm_self_attention": ("attention.output.LayerNorm", "sa_layer_norm"),
    "feed_forward/expand": ("intermediate.dense", "ffn.lin1"),
    "feed_forward/contract": ("output.dense", "ffn.lin2"),
    "norm_feed_forward": ("output.LayerNorm", "output_layer_norm"),
}
_BODY = {
    "embedding/table": "embeddings.word_embeddings.weight",
    "embedding/positions": "embeddings.position_embeddings.weight",
    "types": "embeddings.token_type_embeddings.weight",
    "embedding_norm": "embeddings.LayerNorm",
    "pooler": "pooler.dense",
}
_HEADS = {
    "masked_lm/transform": ("cls.predictions.transform.dense", "vocab_transform"),
    "masked_lm/norm": ("cls.predictions.transform.LayerNorm", "vocab_layer_norm"),
    "masked_lm": ("cls.predictions", "vocab_projector"),
    "next_sentence": ("cls.seq_relationship", "cls.seq_relationship"),
}


def tensor_name(path: str, family: str) -> str:
    """The name of our parameter, such as `encoder/layer_0/feed_forward/expand/kernel`, in a model with heads."""
    if path in _BODY:
        return f"{family}.{_BODY[path]}"
    module, _, leaf = path.rpartition("/")
    leaf, distilled = "bias" if leaf == "bias" else "weight", family == "distilbert"
    if layer := re.fullmatch(r"encoder/layer_(\d+)/(.+)", module):
        stack = "transformer" if distilled else "encoder"
        return f"{family}.{stack}.layer.{layer[1]}.{_LAYER[layer[2]][distilled]}.{leaf}"
    return f"{family}.{_BODY[module]}.{leaf}" if module in _BODY else f"{_HEADS[module][distilled]}.{leaf}"


def canonical(name: str, family: str) -> str:
    """One spelling for a tensor, with or without the body's prefix, and with TensorFlow's names for a norm or not."""
    name = name.removeprefix(family + ".").replace("LayerNorm.gamma", "LayerNorm.weight")
    return name.replace("LayerNorm.beta", "LayerNorm.bias").replace("predictions.decoder.bias", "predictions.bias")
