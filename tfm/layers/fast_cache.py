"""A key/value cache that the beams of a sentence share, laid out as attention's two products read it."""

from typing import NamedTuple

import jax
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from tfm.layers.attention import KeyValues, Mask


class HeadsFirst(NamedTuple):
    """Stands in for `KeyValues`. XLA cancels these transposes against those in `attend`, so a step copies nothing."""

    stored_keys: Float[Array, "batch heads depth keys"]
    stored_values: Float[Array, "batch heads keys depth"]

    @classmethod
    def of(cls, plain: KeyValues) -> "HeadsFirst":
        return cls(plain.keys.transpose(0, 2, 3, 1), plain.values.swapaxes(1, 2))

    @property
    def keys(self) -> Float[Array, "batch keys heads depth"]:
        return self.stored_keys.transpose(0, 3, 1, 2)

    @property
    def values(self) -> Float[Array, "batch keys heads depth"]:
        return self.stored_values.swapaxes(1, 2)

    def write(self, new: KeyValues, offset: Int[Array, ""] | int) -> "HeadsFirst":
        (keys, values), update = HeadsFirst.of(new), jax.lax.dynamic_update_slice_in_dim
        return HeadsFirst(update(self.stored_keys, keys, offset, 3), update(self.stored_values, values, offset, 2))


@struct.dataclass
class Ancestry(Mask):
    """Each query is a beam, and sees the keys that it and its ancestors wrote."""

    visible: Bool[Array, "batch queries keys"] = struct.field(kw_only=True)

    def dense(self) -> Bool[Array, "batch 1 queries keys"]:
        return self.visible[:, None]
