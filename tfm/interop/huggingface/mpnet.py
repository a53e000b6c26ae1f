"""MPNet in transformers: a RoBERTa with no type embeddings, and T5's relative bias beside its learned positions."""

from typing import Any

from tfm.interop.huggingface.layout import Fields, Names
from tfm.interop.huggingface.roberta import RobertaLayout

# Parts of BERT's names, and theirs.
_RENAMED = {
    "self.query": "attn.q",
    "self.key": "attn.k",
    "self.value": "attn.v",
    "attention.output.dense": "attention.attn.o",
    "attention.output.LayerNorm": "attention.LayerNorm",
}


class MPNetLayout(RobertaLayout):
    model_type = "mpnet"
    stem = "MPNet"
    tokenizer_class = "MPNetTokenizer"
    fields = {ours: theirs for ours, theirs in RobertaLayout.fields.items() if ours != "types"}
    only = RobertaLayout.only | {"relative_attention_num_buckets": 32, "pad_token_id": 1}
    fixed = RobertaLayout.fixed | {"positions": "relative", "learned_positions_too": True, "types": 0}
    body = "mpnet."
    pretraining_heads = {**RobertaLayout.pretraining_heads, "pooler": "mpnet.pooler.dense"}

    def names(self, config: Any) -> Names:
        return self.renamed(config, _RENAMED) | {
            "encoder/relative_bias": "mpnet.encoder.relative_attention_bias.weight"
        }

    def our_fields(self, saved: Fields) -> Fields:
        return super().our_fields(saved) | {"published_as": None}

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        return {name: x for name, x in super().their_fields(config, pad_id).items() if name != "type_vocab_size"}
