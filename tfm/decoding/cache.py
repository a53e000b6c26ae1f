"""The key/value cache of a decoder: where the new tokens' keys go, and which keys each token sees."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from tfm.layers.attention import KeyValues, Mask
from tfm.layers.config import TransformerConfig
from tfm.layers.stack import Cache
from tfm.tokens import Tokens

Offset = Int[Array, ""] | int


class HeadsFirst(NamedTuple):
    """Stands in for `KeyValues`. XLA cancels these transposes against those in `attend`, so a step copies nothing."""

    stored_keys: Float[Array, "batch heads head_width keys"]
    stored_values: Float[Array, "batch heads keys head_width"]

    @classmethod
    def of(cls, plain: KeyValues) -> "HeadsFirst":
        keys, values = plain
        return cls(keys.transpose(0, 2, 3, 1), values.swapaxes(1, 2))

    @property
    def keys(self) -> Float[Array, "batch keys heads head_width"]:
        return self.stored_keys.transpose(0, 3, 1, 2)

    @property
    def values(self) -> Float[Array, "batch keys heads head_width"]:
        return self.stored_values.swapaxes(1, 2)


class Writer(NamedTuple):
    """One block's keys and values, and where the next ones go."""

    stored: HeadsFirst
    offset: Offset

    def extended(self, new: KeyValues) -> Any:
        new_keys, new_values = (x.astype(self.stored.stored_keys.dtype) for x in HeadsFirst.of(new))
        keys = jax.lax.dynamic_update_slice_in_dim(self.stored.stored_keys, new_keys, self.offset, 3)
        values = jax.lax.dynamic_update_slice_in_dim(self.stored.stored_values, new_values, self.offset, 2)
        return HeadsFirst(keys, values)


@struct.dataclass
class Ancestry(Mask):
    """Each query is a beam, and sees the keys that it and its ancestors wrote."""

    visible: Bool[Array, "batch queries keys"] = struct.field(kw_only=True)

    def dense(self) -> Bool[Array, "batch 1 queries keys"]:
        return self.visible[:, None]


def empty_cache(config: TransformerConfig, depth: int, batch: int, capacity: int, dtype: DTypeLike) -> list[HeadsFirst]:
    zeros = jnp.zeros((batch, capacity, config.heads, config.head_width), dtype)
    return [HeadsFirst.of(KeyValues(zeros, zeros))] * depth


def following(layers: Sequence[HeadsFirst], ids: Int[Array, "batch new"], position: Offset) -> tuple[Tokens, Cache]:
    """What a model's `read` takes for `ids` that follow the first `position` tokens of each row."""
    ones = jnp.ones_like(ids)
    tokens = Tokens(ids, ones, position + jnp.arange(ids.shape[1]) * ones)
    key_positions = _key_indices(layers)
    mask = Mask(ones, jnp.ones_like(key_positions), causal=True, offset=position)
    return tokens, Cache([Writer(layer, position) for layer in layers], mask, key_positions)


def so_far(written: Int[Array, "batch length"], ids: Int[Array, " batch"], position: Offset) -> Tokens:
    """For a model that cannot use a cache, and reads whole rows again: those `written`, with `ids` at `position`."""
    positions = jnp.broadcast_to(jnp.arange(written.shape[1]), written.shape)
    return Tokens(written.at[:, position].set(ids), (positions <= position).astype(jnp.int32), positions)


def side_by_side(
    layers: Sequence[HeadsFirst],
    ids: Int[Array, "batch beam"],
    positions: Int[Array, " batch"],
    visible: Bool[Array, "batch beam keys"],
    offset: Offset,
) -> tuple[Tokens, Cache]:
    """The same for one token of each beam, where a sentence's beams share a row. A key's place is not its position."""
    ones = jnp.ones_like(ids)
    tokens = Tokens(ids, ones, positions[:, None] * ones)
    mask = Ancestry(ones, ones, visible=visible)
    # The cache is a ring with a place for each beam at each step, so a key's age tells its position.
    beam, places = ids.shape[1], _key_indices(layers)
    ages = (offset // beam - places // beam) % (places.shape[1] // beam)
    return tokens, Cache([Writer(layer, offset) for layer in layers], mask, positions[:, None] - ages)


def _key_indices(layers: Sequence[HeadsFirst]) -> Int[Array, "1 keys"]:
    return jnp.arange(layers[0].keys.shape[1])[None]
