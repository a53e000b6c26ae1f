"""The encoder-decoder of "Attention Is All You Need" (Vaswani et al. 2017)."""

import math
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tfm.config import internal, option
from tfm.errors import UserError
from tfm.layers.attention import KeyValues
from tfm.layers.block import States
from tfm.layers.config import TransformerConfig
from tfm.layers.dropout import Seeds, dropout
from tfm.layers.stack import Cache, Memory
from tfm.models.transformer import Transformer
from tfm.tokens import Tokens

# Table 3.
_PAPER = {"vocab_size": 37_000, "layers": 6, "max_length": 256, "norm": "post"}
_SMALL = {"vocab_size": 16_000, "layers": 4, "max_length": 256, "positions": "rope"}


@dataclass(frozen=True, kw_only=True)
class Seq2SeqConfig(TransformerConfig):
    decoder_layers: int | None = option(None, "Blocks in the decoder; as many as --layers if not set.", least=1)
    scale_embeddings: bool = internal(True)  # by √width
    scale_logits: bool = internal(False)  # by 1 / √width
    tied_output: bool = internal(True)  # or else the logits have a table of their own
    output_bias: bool = internal(False)

    _presets = {
        "tiny": {"positions": "rope", "dropout": 0.2},
        "small": _SMALL | {"width": 256, "heads": 4, "ffn_width": 1024, "dropout": 0.2},
        "base": _PAPER | {"width": 512, "heads": 8, "ffn_width": 2048, "dropout": 0.1},
        "big": _PAPER | {"width": 1024, "heads": 16, "ffn_width": 4096, "dropout": 0.3},
    }

    @property
    def decoder_depth(self) -> int:
        return self.decoder_layers or self.layers

    @property
    def aligning_block(self) -> int:
        """Of the decoder: the last but one, whose cross-attention aligns words best (Garg et al. 2019)."""
        return max(0, self.decoder_depth - 2)


class Seq2Seq(Transformer):
    """One table embeds the source, embeds the target, and turns the decoder's states into logits (section 3.4).

    Dropout is on when `seeds`, one for each row, are given.
    """

    config: Seq2SeqConfig

    def setup(self) -> None:
        config = self.config
        self.embedding = self.make_embedding(scale=math.sqrt(config.width) if config.scale_embeddings else 1)
        self.encoder = self.make_stack(config.layers, causal=False)
        self.decoder = self.make_stack(config.decoder_depth, causal=True)
        self.output = self.embedding if config.tied_output else self.make_embedding()
        self.bias = self.param("bias", nn.initializers.zeros, (config.vocab_size,)) if config.output_bias else None

    def __call__(
        self, source: Tokens, target: Tokens, seeds: Seeds | None = None
    ) -> Float[Array, "batch length vocab"]:
        """Logits of the token that follows each target token."""
        memory = self.encode(source, seeds)
        states = self.decode(target, memory, seeds)
        return self.logits(states)

    def encode(self, source: Tokens, seeds: Seeds | None = None) -> Memory:
        """The encoder's output, as the keys and values that the decoder's cross-attention reads."""
        x = dropout(self.embedding(source), self.config.dropout, seeds, ("source",))
        states, _ = self.encoder(x, source, seeds)
        return self.decoder.memory(states, source.segment_ids)

    def decode(self, target: Tokens, memory: Memory, seeds: Seeds | None = None) -> States:
        sources, targets = len(memory.segment_ids), len(target.ids)
        if sources != targets:
            raise UserError(f"there are {sources} rows of sources and {targets} of targets; give one of each a row")
        x = dropout(self.embedding(target), self.config.dropout, seeds, ("target",))
        states, _ = self.decoder(x, target, seeds, memory)
        return states

    def logits(self, states: Float[Array, "*batch width"]) -> Float[Array, "*batch vocab"]:
        logits = self.output.logits(self._scaled(states))
        return logits if self.bias is None else logits + self.bias

    def output_layer(self, ids: Int[Array, "*batch"]) -> tuple[Float[Array, "*batch width"], Float[Array, "*batch"]]:
        """The vector and the bias that make each of these tokens' logit from a state."""
        return self._scaled(self.output.table[ids]), jnp.zeros(ids.shape) if self.bias is None else self.bias[ids]

    def _scaled(self, states: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return states / math.sqrt(self.config.width) if self.config.scale_logits else states

    def loss(
        self, source: Tokens, target: Tokens, labels: Int[Any, "batch length"], smoothing: float, seeds: Seeds | None
    ) -> Float[Array, ""]:
        """The sum of the cross-entropies of the `labels` that follow the target's tokens."""
        states = self.decode(target, self.encode(source, seeds), seeds)
        weights = (target.segment_ids > 0).astype(jnp.float32)
        return self.output.loss(self._scaled(states), labels, weights, smoothing, self.bias)

    def read(
        self, target: Tokens, cache: Cache, memory: Memory
    ) -> tuple[Float[Array, "batch new vocab"], list[KeyValues]]:
        """A step of decoding: the logits after each new token, and the cache's keys and values with theirs added."""
        states, key_values = self.read_states(target, cache, memory)
        return self.logits(states), key_values

    def read_states(self, target: Tokens, cache: Cache, memory: Memory) -> tuple[States, list[KeyValues]]:
        return self.decoder(self.embedding(target), target, None, memory, cache)


def init_seq2seq(module: Seq2Seq, key: Array) -> Any:
    token = Tokens.pad([[0]])
    return {"params": module.init(key, token, token)["params"]}
