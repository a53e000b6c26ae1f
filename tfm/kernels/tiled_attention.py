"""`attend` on a CPU for long rows, a tile of queries and keys at a time (Dao et al. 2022).

A tile in which the mask hides everything is skipped: between packed examples, outside a local window, after a causal
query and in padding. The queries × keys matrix is never whole, so memory grows in step with the length.
"""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.lax import optimization_barrier
from jaxtyping import Array, Bool, Float, Int

from tfm.kernels.linear import row_major
from tfm.layers.attention import MASKED, Mask

Tiles = Float[Array, "tiles heads tile head_width"]  # those of all rows, end to end
Index = Int[Array, ""]

at = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)


@partial(jax.jit, static_argnames="tile")  # so that it is traced once for all blocks
def tiled_attend(
    q: Float[Array, "batch queries heads head_width"],
    k: Float[Array, "batch keys heads head_width"],
    v: Float[Array, "batch keys heads head_width"],
    mask: Mask,
    tile: int,
) -> Float[Array, "batch queries heads head_width"]:
    """What a padding query gets is finite, and not what `attend` gives it."""
    batch, queries, heads, head_width = q.shape
    q, k, v = (row_major(_cut(x, tile).swapaxes(1, 2)) for x in (q, k, v))
    result = _attend(q, k, v, TiledMask.of(mask, tile))
    return result.swapaxes(1, 2).reshape(batch, -1, heads, v.shape[-1])[:, :queries]


def _cut(x: Any, tile: int) -> Any:
    """From (batch, length, ...) to (tiles, tile, ...), with zeros after each row."""
    x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % tile)] + [(0, 0)] * (x.ndim - 2))
    return x.reshape(-1, tile, *x.shape[2:])


@struct.dataclass
class TiledMask:
    """Tile i of the queries sees no keys but those of the tiles from `first[i]` to before `end[i]`."""

    tiles: Mask  # with a row for each tile
    query_starts: Int[Array, " query_tiles"]  # in their rows
    key_starts: Int[Array, " key_tiles"]
    first: Int[Array, " query_tiles"]
    end: Int[Array, " query_tiles"]

    @classmethod
    def of(cls, mask: Mask, tile: int) -> Self:
        batch = len(mask.query_segments)
        tiles = Mask(_cut(mask.query_segments, tile), _cut(mask.key_segments, tile), mask.causal, 0, mask.window)
        queries = tiles.query_segments.reshape(batch, -1, 1, tile)
        keys = tiles.key_segments.reshape(batch, 1, -1, tile)
        query_starts = mask.offset + tile * jnp.arange(queries.shape[1])
        key_starts = tile * jnp.arange(keys.shape[2])

        meet = (_lowest(queries) <= keys.max(axis=-1)) & (_lowest(keys) <= queries.max(axis=-1))
        ahead = key_starts - query_starts[:, None]
        if mask.causal:
            meet &= ahead < tile
        if mask.window is not None:
            meet &= jnp.abs(ahead) < mask.window + tile

        numbers = jnp.arange(len(tiles.key_segments)).reshape(batch, 1, -1)
        first = jnp.where(meet, numbers, numbers.size).min(axis=-1).ravel()
        end = jnp.where(meet, numbers + 1, 0).max(axis=-1).ravel()
        return cls(tiles, jnp.tile(query_starts, batch), jnp.tile(key_starts, batch), first, end)

    def allowed(self, i: Index, j: Index) -> Bool[Array, "1 tile tile"]:
        queries, keys = at(self.tiles.query_segments, i), at(self.tiles.key_segments, j)
        offset = at(self.query_starts, i) - at(self.key_starts, j)
        return Mask(queries[None], keys[None], self.tiles.causal, offset, self.tiles.window).dense()[0]

    def over_keys(self, i: Index, add_keys: Any, start: Any) -> Any:
        return jax.lax.fori_loop(at(self.first, i), at(self.end, i), add_keys, start)


def _lowest(segments: Int[Array, "... tile"]) -> Int[Array, "..."]:
    """Of the segments that are not padding."""
    return jnp.where(segments > 0, segments, jnp.iinfo(segments.dtype).max).min(axis=-1)


def _transposed(x: Tiles) -> Float[Array, "tiles heads head_width tile"]:
    return row_major(x.swapaxes(2, 3))


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


@jax.custom_vjp
def _attend(q: Tiles, k: Tiles, v: Tiles, mask: TiledMask) -> Tiles:
    return _forward(q, k, v, mask)[0]


def _forward(q: Tiles, k: Tiles, v: Tiles, mask: TiledMask) -> tuple[Tiles, Any]:
    """The softmax is kept as a running maximum, a running sum, and a result that is still to be divided by it."""
    k_t, scale = _transposed(k), q.shape[-1] ** -0.5

    def of_queries(i: Index) -> tuple[Array, Array]:
        queries = at(q, i)

        def add_keys(j: Index, running: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            top, total, result = running
            scores = jnp.where(mask.allowed(i, j), scale * _product(queries, at(k_t, j)), MASKED)
            new_top = jnp.maximum(top, scores.max(axis=-1, keepdims=True))
            # The barrier stops XLA from computing the matrix again for each of its users.
            exps = optimization_barrier(jnp.exp(scores - new_top).astype(v.dtype))
            kept = jnp.exp(top - new_top)
            total = kept * total + exps.sum(axis=-1, keepdims=True, dtype=jnp.float32)
            return new_top, total, kept * result + _product(exps, at(v, j))

        ones = jnp.ones((*queries.shape[:2], 1), jnp.float32)
        zeros = jnp.zeros((*queries.shape[:2], v.shape[-1]), jnp.float32)
        top, total, result = mask.over_keys(i, add_keys, (MASKED * ones, ones, zeros))
        return result / total, top + jnp.log(total)

    result, log_totals = jax.lax.map(of_queries, jnp.arange(len(q)))
    return result, (q, k, v, mask, result, log_totals)


def _backward(saved: Any, cotangent: Tiles) -> tuple[Tiles, Tiles, Tiles, None]:
    """Each tile's weights are computed again. The gradients of keys and values are summed transposed."""
    q, k, v, mask, result, log_totals = saved
    scale, means = q.shape[-1] ** -0.5, (cotangent * result).sum(axis=-1, keepdims=True)
    d_result = cotangent.astype(v.dtype)
    q_t, k_t, v_t, d_result_t = map(_transposed, (q, k, v, d_result))

    def of_queries(d_keys_values: Any, tile: Any) -> tuple[Any, Array]:
        i, q, q_t, d_result, d_result_t, log_total, mean = tile

        def add_keys(j: Index, sums: Any) -> Any:
            d_q, (d_k_t, d_v_t) = sums
            weights = jnp.where(mask.allowed(i, j), jnp.exp(scale * _product(q, at(k_t, j)) - log_total), 0)
            weights = optimization_barrier(weights.astype(v.dtype))
            d_scores = scale * weights * (_product(d_result, at(v_t, j)) - mean)
            d_scores = optimization_barrier(d_scores.astype(q.dtype))
            d_k_t = _added_at(d_k_t, j, _product(q_t, d_scores))
            d_v_t = _added_at(d_v_t, j, _product(d_result_t, weights))
            return d_q + _product(d_scores, at(k, j)), (d_k_t, d_v_t)

        d_q, d_keys_values = mask.over_keys(i, add_keys, (jnp.zeros(q.shape, jnp.float32), d_keys_values))
        return d_keys_values, d_q

    zeros = jnp.zeros(k_t.shape, jnp.float32), jnp.zeros(v_t.shape, jnp.float32)
    tiles = jnp.arange(len(q)), q, q_t, d_result, d_result_t, log_totals, means
    (d_k_t, d_v_t), d_q = jax.lax.scan(of_queries, zeros, tiles)
    return d_q.astype(q.dtype), d_k_t.swapaxes(2, 3).astype(k.dtype), d_v_t.swapaxes(2, 3).astype(v.dtype), None


def _added_at(x: Array, index: Index, more: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(x, at(x, index) + more, index, 0, allow_negative_indices=False)


_attend.defvjp(_forward, _backward)
