"""BERT (Devlin et al. 2019): an encoder, a pooler, and the two pretraining heads."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.config import option
from tfm.layers.attention import Attend, attend
from tfm.layers.block import ACTIVATIONS, Block, Stack, States
from tfm.layers.config import TransformerConfig
from tfm.layers.dropout import Seeds, dropout
from tfm.layers.embedding import Embedding, look_up
from tfm.layers.linear import linear, product
from tfm.layers.norm import LayerNorm
from tfm.tokens import Tokens

Vectors = Float[Array, "*batch width"]


@dataclass(frozen=True, kw_only=True)
class BertConfig(TransformerConfig):
    types: int = option(2, "Type embeddings, which tell text A from text B.", least=0)


# The parts that a checkpoint may lack. Each has parameters only once it has been called in `init`.
HEADS = ("masked_lm", "pooler", "next_sentence")


class MaskedLMHead(nn.Module):
    """All but the last product, which is with the embedding table."""

    config: BertConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Vectors) -> tuple[Vectors, Float[Array, " vocab"]]:
        config = self.config
        x = ACTIVATIONS[config.activation](linear(config, config.width, self.dtype, name="transform")(x))
        x = LayerNorm(config.norm_epsilon, name="norm")(x)
        return x, self.param("bias", nn.initializers.zeros, (config.vocab_size,))


class Bert(nn.Module):
    """Dropout is on when `seeds`, one for each row, are given."""

    config: BertConfig
    dtype: DTypeLike = jnp.float32
    attend: Attend = attend
    block: type[Block] = Block
    remat: bool = False

    def setup(self) -> None:
        config = self.config
        self.embedding = Embedding(config)
        if config.types:
            self.types = self.param("types", nn.initializers.normal(0.02), (config.types, config.width))
        self.embedding_norm = LayerNorm(config.norm_epsilon)
        self.encoder = Stack(config, config.layers, False, self.dtype, self.attend, self.block, self.remat)
        self.masked_lm = MaskedLMHead(config, self.dtype)
        self.pooler = linear(config, config.width, self.dtype)
        self.next_sentence = linear(config, 2, self.dtype)

    def __call__(
        self, tokens: Tokens, type_ids: Int[Array, "batch length"] | None = None, seeds: Seeds | None = None
    ) -> States:
        """The last layer's state of each token."""
        return self._encode(tokens, type_ids, seeds)

    def features(
        self,
        tokens: Tokens,
        type_ids: Int[Array, "batch length"],
        seeds: Seeds | None,
        places: Int[Array, "batch places"],
    ) -> Float[Array, "batch places width"]:
        return self._encode(tokens, type_ids if self.config.types > 1 else None, seeds, places)

    def _encode(
        self, tokens: Tokens, type_ids: Array | None, seeds: Seeds | None, places: Array | None = None
    ) -> Array:
        x = self.embedding(tokens)
        if self.config.types:
            x += self.types[0] if type_ids is None else look_up(self.types, type_ids, "type id")
        x = dropout(self.embedding_norm(x), self.config.dropout, seeds, ("embedding",))
        states, _ = self.encoder(x, tokens, seeds, places=places)
        return states

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (self.config.width,)

    @property
    def summary_activation(self) -> str:
        """That of the classifier in the transformers class for this model: RoFormer, BERT or DistilBERT."""
        return self.config.activation if self.config.positions == "rope" else "tanh" if self.config.types else "relu"

    @nn.nowrap
    def init_body(self, key: Array) -> dict[str, Any]:
        return init_bert(self, key, heads=())

    @nn.nowrap
    def layer_states(self, params: Any, tokens: Tokens) -> list[States]:
        return self.apply(params, tokens, mutable="intermediates")[1]["intermediates"]["encoder"]["states"]

    def token_logits(self, states: Vectors) -> Float[Array, "*batch vocab"]:
        x, bias = self.masked_lm(states)
        return product("...w,vw->...v", x, self.embedding.table, self.dtype) + bias

    def pool(self, cls_states: Vectors) -> Vectors:
        return jnp.tanh(self.pooler(cls_states))

    def next_sentence_logits(self, cls_states: Vectors) -> Float[Array, "*batch 2"]:
        """Class 0: B follows A. Class 1: B is from another document."""
        return self.next_sentence(self.pool(cls_states))

    def with_heads(self, tokens: Tokens) -> tuple[Array, Array]:
        """Calls every part, so that `init(key, tokens, method="with_heads")` makes all parameters."""
        states = self(tokens)
        return self.token_logits(states), self.next_sentence_logits(states[:, 0])


def trained_heads(nsp: bool) -> tuple[str, ...]:
    """A head that nothing trains is not kept, so that it cannot be taken for a trained one."""
    return HEADS if nsp else ("masked_lm",)


def init_bert(module: Bert, key: Array, heads: tuple[str, ...] = HEADS) -> dict[str, Any]:
    params = module.init(key, Tokens.pad([[0]]), method="with_heads")["params"]
    return {"params": {name: part for name, part in params.items() if name in heads or name not in HEADS}}
