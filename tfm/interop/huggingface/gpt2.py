"""GPT-2 in transformers."""

from typing import Any

from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.errors import UserError
from tfm.interop.huggingface.layout import Fields, Layout, Names, Published, in_blocks
from tfm.interop.huggingface.sentence_transformers import MODULES
from tfm.interop.huggingface.weights import Tensors
from tfm.models.gpt import Gpt, GptConfig
from tfm.runtime.devices import Params
from tfm.runtime.paths import Path
from tfm.runtime.traces import shapes_of

_BLOCK = {
    "self_attention/query": "attn.c_attn",
    "self_attention/key": "attn.c_attn",
    "self_attention/value": "attn.c_attn",
    "self_attention/output": "attn.c_proj",
    "norm_self_attention": "ln_1",
    "feed_forward/expand": "mlp.c_fc",
    "feed_forward/contract": "mlp.c_proj",
    "norm_feed_forward": "ln_2",
}


class Gpt2Layout(Layout):
    model_type = "gpt2"
    task = "gpt"
    config = GptConfig
    architecture = "GPT2LMHeadModel"
    tokenizer_class = "GPT2Tokenizer"
    fields = {
        "vocab_size": "vocab_size",
        "width": "n_embd",
        "layers": "n_layer",
        "heads": "n_head",
        "ffn_width": "n_inner",
        "max_length": "n_positions",
        "activation": "activation_function",
        "dropout": "resid_pdrop",
        "norm_epsilon": "layer_norm_epsilon",
    }
    defaults = {"activation_function": "gelu_new", "resid_pdrop": 0.1, "layer_norm_epsilon": 1e-5}
    only = {
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
        "tie_word_embeddings": True,
    }
    fixed = {"positions": "learned", "norm": "pre", "init_deviation": 0.02}
    body = "transformer."
    tied = ("lm_head.weight",)
    outputs_first = False

    def names(self, config: Any) -> Names:
        return {
            "embedding/table": "transformer.wte.weight",
            "embedding/positions": "transformer.wpe.weight",
            "decoder/norm": "transformer.ln_f",
            **in_blocks("decoder", "transformer.h", _BLOCK),
        }

    def shapes(self, config: Any, tensors: Tensors) -> Params:
        return shapes_of(Gpt(config).init_body, identity=Gpt(config))["params"]

    def completed(self, model: Published, folder: Path, tokenizer_class: str, tensors: Tensors) -> Published:
        if (folder / MODULES).exists():
            raise UserError(
                f"{folder} has a {MODULES} for a GPT-2, which tfm does not support; "
                "to use the model without its modules, remove that file from a copy of the folder"
            )
        return model._replace(tokenizer=BytePairs.load(folder))

    def our_fields(self, saved: Fields) -> Fields:
        return super().our_fields({"n_inner": 4 * saved["n_embd"]} | saved)

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        fields = super().their_fields(config, pad_id) | {"embd_pdrop": config.dropout, "attn_pdrop": 0.0}
        return fields | {"bos_token_id": pad_id, "eos_token_id": pad_id}
