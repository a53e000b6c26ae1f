"""A stack of blocks: an encoder, or with a causal mask a decoder (section 3.1)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.layers.attention import Attend, KeyValues, Mask, attend
from tfm.layers.block import Block, BlockCache, Context, States
from tfm.layers.config import TransformerConfig
from tfm.layers.disentangled import Distances, distance_buckets
from tfm.layers.dropout import Seeds
from tfm.layers.norm import make_norm
from tfm.layers.operations import PLAIN, Operations
from tfm.layers.pooling import gather
from tfm.layers.positions import alibi, relative_bias
from tfm.tokens import Tokens


class Memory(NamedTuple):
    """An encoder's output, as the keys and values of each of a decoder's blocks."""

    layers: Sequence[KeyValues]
    segment_ids: Int[Array, "batch length"]


class Cache(NamedTuple):
    """What a decoder has read before, and which of it the new tokens see. `decoding/cache.py` makes it."""

    layers: Sequence[BlockCache]
    mask: Mask
    key_positions: Int[Array, "#batch keys"]


class Stack(nn.Module):
    config: TransformerConfig
    depth: int
    causal: bool = False
    dtype: DTypeLike = jnp.float32
    attend: Attend = attend  # a user's own wins over a twin
    block: type[Block] = Block
    remat: bool = False  # compute each block again in the backward pass, and keep only its input
    operations: Operations = PLAIN

    def setup(self) -> None:
        config = self.config
        block = nn.remat(self.block) if self.remat else self.block
        operations = self.operations if self.attend is attend else self.operations.using({attend: self.attend})
        self.layer = [block(config.of_block(n), self.dtype, operations) for n in range(self.depth)]
        self.norm = make_norm(config, operations)
        if config.positions == "relative":
            init = nn.initializers.normal(config.width**-0.5)
            self.relative_bias = self.param("relative_bias", init, (config.buckets, config.heads))
        elif config.positions == "disentangled":
            init = nn.initializers.normal(config.width**-0.5)
            self.distance_vectors = self.param("distance_vectors", init, (config.buckets, config.width))
            self.distance_norm = make_norm(config)

    def __call__(
        self,
        x: States,
        tokens: Tokens,
        seeds: Seeds | None = None,
        memory: Memory | None = None,
        cache: Cache | None = None,
    ) -> tuple[States, list[KeyValues]]:
        """The last states, and the keys and values that each block's self-attention saw."""
        context = self.context(tokens, seeds, memory, cache)
        x = x.astype(self.state_dtype)
        all_key_values = []
        for n, block in enumerate(self.layer):
            self.sow("intermediates", "states", x.astype(jnp.float32))
            block_memory = memory.layers[n] if memory else None
            block_cache = cache.layers[n] if cache else None
            x, key_values = block(x, within_window(context, block), block_memory, block_cache)
            all_key_values.append(key_values)
        x = self.output(x)
        self.sow("intermediates", "states", x)
        return x, all_key_values

    def memory(self, states: States, segment_ids: Int[Array, "batch length"]) -> Memory:
        """Projects an encoder's `states` for this decoder, once for all the tokens that it will read."""
        states = states.astype(self.state_dtype)
        return Memory([block.cross_attention.key_values(states) for block in self.layer], segment_ids)

    def context(
        self, tokens: Tokens, seeds: Seeds | None, memory: Memory | None = None, cache: Cache | None = None
    ) -> Context:
        mask = cache.mask if cache else Mask(tokens.segment_ids, tokens.segment_ids, self.causal)
        memory_mask = Mask(tokens.segment_ids, memory.segment_ids) if memory else None
        key_positions = cache.key_positions if cache else tokens.positions
        bias: Array | Distances | None = None
        if self.config.positions == "alibi":
            bias = alibi(tokens.positions, key_positions, self.config.heads)
        elif self.config.positions == "relative":
            farthest = self.config.bucket_distance
            bias = relative_bias(self.relative_bias, tokens.positions, key_positions, self.causal, farthest)
        elif self.config.positions == "disentangled":
            buckets = distance_buckets(
                tokens.positions, key_positions, self.config.buckets, self.config.bucket_distance
            )
            bias = Distances(self.distance_norm(self.distance_vectors), buckets)
        return Context(mask, tokens.positions, bias, memory_mask, seeds)

    def output(self, x: States) -> States:
        """Pre-norm blocks leave their last sum as it is, so it is normalised here."""
        x = x.astype(jnp.float32)
        return self.norm(x) if self.config.norm == "pre" else x

    @property
    def state_dtype(self) -> DTypeLike:
        return self.dtype if self.operations.low_precision_states else jnp.float32


def states_at(
    stack: Stack, x: States, tokens: Tokens, seeds: Seeds | None, indices: Int[Array, "batch indices"]
) -> Float[Array, "batch indices width"]:
    """A stack's last states at some tokens, such as the masked ones."""
    states, _ = stack(x, tokens, seeds)
    return gather(states, indices)


def within_window(context: Context, block: Block) -> Context:
    """A local block (Beltagy et al. 2020) attends only to the tokens nearby."""
    return context._replace(mask=replace(context.mask, window=block.config.local_window))
