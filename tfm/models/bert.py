"""BERT (Devlin et al. 2019): an encoder, a pooler, and the two pretraining heads."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tfm.config import internal, option
from tfm.layers.block import States
from tfm.layers.config import TransformerConfig
from tfm.layers.dropout import Seeds, dropout
from tfm.layers.embedding import Embedding, look_up
from tfm.layers.feed_forward import activate
from tfm.layers.linear import Layer, Linear
from tfm.layers.norm import make_norm
from tfm.layers.stack import states_at
from tfm.models.transformer import Transformer
from tfm.tokens import Tokens

Vectors = Float[Array, "*batch width"]
TypeIds = Int[Any, "batch length"]

# The paper's architecture, at any size.
CLASSIC = {"positions": "learned", "norm": "post", "activation": "gelu"}
_PAPER = CLASSIC | {"vocab_size": 30_522, "max_length": 512, "norm_epsilon": 1e-12, "init_deviation": 0.02}
# Post-norm with RoPE learns far sooner than with learned positions, and is transformers' RoFormer.
_QUICK = CLASSIC | {"positions": "rope", "layers": 4, "norm_epsilon": 1e-12, "dropout": 0.0, "init_deviation": 0.03}
# ModernBERT's architecture (Warner et al. 2024), at any size.
MODERN: dict[str, Any] = {
    "positions": "rope",
    "interleaved": False,
    "rope_base": 160_000.0,
    "local_window": 64,
    "norm": "pre",
    "first_norm": False,
    "activation": "geglu",
    "biases": False,
    "types": 0,
    "transform_in_heads": True,
    "summary": "mean",
    "dropout": 0.0,
    "init_deviation": 0.02,
}


@dataclass(frozen=True, kw_only=True)
class BertConfig(TransformerConfig):
    types: int = option(2, "Type embeddings, which tell text A from text B.", least=0)
    type_ids: bool = internal(True)  # whether its tokenizer gives them; a published one may give none
    embedding_width: int | None = internal(None, least=2)  # if the embeddings are narrower, as ELECTRA's may be
    summary: Literal["cls", "mean"] = internal("cls")  # the state that a head for whole texts reads
    summary_activation: str | None = internal(None)  # in that head, if a published family has its own
    transform_in_heads: bool = internal(False)  # whether each task's head starts as masked LM's does
    # Of transformers' types that compute the same, the one that an export keeps to.
    published_as: Literal["roberta", "xlm-roberta", "camembert"] | None = internal(None)

    _presets = {
        "tiny": _QUICK | {"width": 128, "heads": 4, "ffn_width": 512, "vocab_size": 24_000, "activation": "relu"},
        "mini": _QUICK | {"width": 256, "heads": 4, "ffn_width": 1024, "vocab_size": 16_000},
        "small": _QUICK | {"width": 512, "heads": 8, "ffn_width": 2048, "vocab_size": 30_522, "max_length": 256},
        "base": _PAPER | {"width": 768, "layers": 12, "heads": 12, "ffn_width": 3072},
        "large": _PAPER | {"width": 1024, "layers": 24, "heads": 16, "ffn_width": 4096},
        "modern": MODERN
        | {"width": 768, "layers": 22, "heads": 12, "ffn_width": 1152, "vocab_size": 50_368, "max_length": 1024},
    }

    @property
    def reads_type_ids(self) -> bool:
        return self.types > 1 and self.type_ids

    @property
    def of_embeddings(self) -> "BertConfig":
        """As the embeddings and masked LM's head have it."""
        return replace(self, width=self.embedding_width, head_size=self.head_width) if self.embedding_width else self


class MaskedLMHead(Layer):
    """The states to multiply by the embedding table, and the bias to add to those logits."""

    def setup(self) -> None:
        self.transform = self.linear(self.config.width)
        self.norm = make_norm(self.config, self.operations)
        self.bias = self.param("bias", nn.initializers.zeros, (self.config.vocab_size,))

    def __call__(self, x: Vectors) -> tuple[Vectors, Float[Array, " vocab"]]:
        x = self.operations[activate](self.config.nonlinearity, self.transform(x))
        return self.norm(x), self.bias


class Bert(Transformer):
    """Dropout is on when `seeds`, one for each row, are given."""

    config: BertConfig

    def setup(self) -> None:
        config, narrow, operations = self.config, self.config.of_embeddings, self.operations
        self.embedding = Embedding(narrow, self.dtype, operations)
        if config.types:  # they start as small as the paper's at every size
            self.types = self.param("types", nn.initializers.normal(0.02), (config.types, narrow.width))
        self.embedding_norm = make_norm(narrow, operations)
        self.widening = Linear(config.width, self.dtype, operations, config.init_deviation)
        self.encoder = self.make_stack(config.layers, causal=False)
        self.masked_lm = MaskedLMHead(narrow, self.dtype, operations)
        self.pooler = Linear(config.width, self.dtype, operations, config.init_deviation)
        self.next_sentence = Linear(2, self.dtype, operations, config.init_deviation)

    def __call__(self, tokens: Tokens, type_ids: TypeIds | None = None, seeds: Seeds | None = None) -> States:
        """The last layer's state of each token."""
        x = self._embed(tokens, type_ids, seeds)
        states, _ = self.encoder(x, tokens, seeds)
        return states

    def features(
        self, tokens: Tokens, type_ids: TypeIds, seeds: Seeds | None, indices: Int[Any, "batch indices"]
    ) -> Float[Array, "batch indices width"]:
        """The same states at `indices` alone, which is all that training reads: the masked tokens, or [CLS].

        A model that reads no type ids takes a pair as one text.
        """
        x = self._embed(tokens, type_ids if self.config.reads_type_ids else None, seeds)
        return self.operations[states_at](self.encoder, x, tokens, seeds, indices)

    def _embed(self, tokens: Tokens, type_ids: TypeIds | None, seeds: Seeds | None) -> States:
        """Figure 2. The paper's segment embeddings are `types` here, since a segment is one example of a packed row."""
        x = self.embedding(tokens)
        if self.config.types:
            x += self.types[0] if type_ids is None else look_up(self.types, type_ids, "type id")
        x = self.embedding_norm(x.astype(self.encoder.state_dtype))
        x = dropout(x, self.config.dropout, seeds, ("embedding",))
        return self.widening(x) if self.config.embedding_width else x

    def token_logits(self, states: Vectors) -> Float[Array, "*batch vocab"]:
        """Task 1 of section 3.1: which token was masked."""
        x, bias = self.masked_lm(states)
        return self.embedding.logits(x) + bias

    def token_loss(
        self, states: States, labels: Int[Any, "batch length"], weights: Float[Any, "batch length"]
    ) -> Float[Array, ""]:
        """The weighted sum of the cross-entropies of `token_logits`."""
        x, bias = self.masked_lm(states)
        return self.embedding.loss(x, labels, weights, bias=bias)

    def pool(self, cls_states: Vectors) -> Vectors:
        return jnp.tanh(self.pooler(cls_states))

    def next_sentence_logits(self, cls_states: Vectors) -> Float[Array, "*batch 2"]:
        """Task 2. Class 0: B follows A. Class 1: B is from another document."""
        return self.next_sentence(self.pool(cls_states))

    # With `features`, the rest makes it a `Backbone` for fine-tuning (`heads.py`).

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (self.config.width,)

    @property
    def summary_activation(self) -> str:
        """The config's. By default, the one with which a classifier that is trained here can be exported."""
        if self.config.summary_activation:
            return self.config.summary_activation
        if self.config.positions == "rope":
            return self.config.nonlinearity
        return "tanh" if self.config.types else "relu"

    @nn.nowrap
    def init_body(self, key: Array) -> dict[str, Any]:
        return init_bert(self, key, heads=())

    @nn.nowrap
    def layer_states(self, params: Any, tokens: Tokens) -> list[States]:
        _, sown = self.apply(params, tokens, mutable="intermediates")
        return sown["intermediates"]["encoder"]["states"]


# The parts that a checkpoint may lack.
HEADS = ("masked_lm", "pooler", "next_sentence")


def trained_heads(nsp: bool) -> tuple[str, ...]:
    """A head that nothing trains is not kept, so that it cannot be taken for a trained one."""
    return HEADS if nsp else ("masked_lm",)


def init_bert(module: Bert, key: Array, heads: tuple[str, ...] = HEADS) -> dict[str, Any]:
    def call_every_part(model: Bert) -> None:
        states = model(Tokens.pad([[0]]))
        model.token_logits(states)
        model.next_sentence_logits(states[:, 0])

    params = module.init(key, method=call_every_part)["params"]
    return {"params": {name: part for name, part in params.items() if name in heads or name not in HEADS}}
