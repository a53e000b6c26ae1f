"""Flash attention (Dao 2023) for packed rows on Hopper GPUs, written in Pallas.

The queries × keys matrix is cut into tiles, and only those that the mask lets through are visited. So a row of many
short segments costs a fraction of one long one, where cuDNN would read a dense mask and compute every tile.

Each kernel instance owns one block of one head's queries (or keys), and streams the other side through shared memory.
Exponents are in base 2, which the hardware computes directly.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Int

from tfm.layers.attention import MASKED, Mask

BLOCK = 64  # tokens; the rows of one tensor-core instruction
STAGES = 2  # blocks in flight from memory
TILE = plgpu.Layout.WGMMA
BY_ROW, BY_COLUMN = TILE.reduce(1), TILE.reduce(0)
Ref = Any


class Tiles(NamedTuple):
    """A mask as the kernels read it. A span is the first block of the other side to visit, and one past the last."""

    query_segments: Int[Array, "batch query_blocks block"]
    key_segments: Int[Array, "batch key_blocks block"]
    key_spans: Int[Array, "batch query_blocks 2"]
    query_spans: Int[Array, "batch key_blocks 2"]

    @classmethod
    def of(cls, mask: Mask) -> "Tiles":
        queries, keys = (
            x.reshape(len(x), -1, BLOCK).astype(jnp.int32) for x in (mask.query_segments, mask.key_segments)
        )
        visited = mask.dense().reshape(*queries.shape, *keys.shape[1:]).any(axis=(2, 4))
        return cls(queries, keys, _spans(visited), _spans(visited.swapaxes(1, 2)))


def _spans(visited: Array) -> Array:
    blocks = jnp.arange(visited.shape[-1], dtype=jnp.int32)
    end = jnp.where(visited, blocks + 1, 0).max(axis=-1)
    return jnp.stack([jnp.where(visited, blocks, end[..., None]).min(axis=-1), end], axis=-1)


@partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def flash_attend(
    q: Float[Array, "batch queries heads head_width"],
    k: Float[Array, "batch keys heads head_width"],
    v: Float[Array, "batch keys heads head_width"],
    tiles: Tiles,
    causal: bool,
    interpret: Any,
) -> Float[Array, "batch queries heads head_width"]:
    """Lengths are multiples of `BLOCK`. A query that sees no key gives zeros."""
    return _forward(q, k, v, tiles, causal, interpret)[0]


@partial(jax.jit, static_argnums=(4, 5))
def _forward(q: Array, k: Array, v: Array, tiles: Tiles, causal: bool, interpret: Any) -> tuple[Array, Array]:
    """The result, and the logarithm of each softmax's sum."""
    scale = math.log2(math.e) / math.sqrt(q.shape[-1])

    def kernel(q: Ref, k: Ref, v: Ref, tiles: Any, out: Ref, log_sums: Ref, *scratch: Ref) -> None:
        q_block, query_segments, key_segments, log_sum_block, ready, *stream = scratch
        row, head, own = _instance()
        _fetch(
            [_block(q, own), tiles.query_segments.at[row, own], tiles.key_segments.at[row]],
            [q_block, query_segments, key_segments],
            ready,
        )
        over_keys = _start_stream([k, v], tiles.key_spans.at[row, own], *stream)
        plgpu.barrier_wait(ready)
        segments = _read(query_segments, BY_ROW)

        def step(other: Array, k_block: Ref, v_block: Ref, carry: Any) -> Any:
            result, top, total = carry
            seen = _seen(segments, _read(key_segments.at[other], BY_COLUMN), own - other if causal else None)
            scores = jnp.where(seen, _times_transposed(q_block, k_block), -jnp.inf)
            new_top = jnp.maximum(top, scores.max(axis=1) * scale)
            exps = jnp.exp2(scores * scale - _across(new_top, scores))
            fade = jnp.exp2(top - new_top)
            total = total * fade + exps.sum(axis=1)
            return _add_product(result * _across(fade, result), exps, v_block), new_top, total

        start = _filled(q_block.shape, 0, TILE), _filled((BLOCK,), MASKED, BY_ROW), _filled((BLOCK,), 0, BY_ROW)
        result, top, total = over_keys(step, start)
        total = jnp.maximum(total, 1e-30)
        _store(
            [result * _across(1 / total, result), top + jnp.log(total) * math.log2(math.e)],
            [q_block, log_sum_block],
            [_block(out, own), log_sums.at[row, head, own]],
        )

    scratch = [
        _block_buffer(q),
        plgpu.SMEM((BLOCK,), jnp.int32),
        plgpu.SMEM(tiles.key_segments.shape[1:], jnp.int32),
        plgpu.SMEM((BLOCK,), jnp.float32),
        plgpu.Barrier(num_arrivals=3),
    ]
    return _launch(kernel, q, [q, _per_query(q)], scratch, interpret)(q, k, v, tiles)


@partial(jax.jit, static_argnums=(7, 8))
def _query_gradient(
    q: Array, k: Array, v: Array, out: Array, d_out: Array, log_sums: Array, tiles: Tiles, causal: bool, interpret: Any
) -> tuple[Array, Array]:
    """Also gives out · d_out for each query, which the softmax's gradient subtracts."""
    scale = 1 / math.sqrt(q.shape[-1])

    def kernel(
        q: Ref, k: Ref, v: Ref, out: Ref, d_out: Ref, log_sums: Ref, tiles: Any, d_q: Ref, means: Ref, *scratch: Ref
    ) -> None:
        *buffers, ready, k_blocks, v_blocks, arrived = scratch
        q_block, out_block, d_out_block, log_sum_block, query_segments, key_segments = buffers
        row, head, own = _instance()
        blocks = [_block(x, own) for x in (q, out, d_out)]
        vectors = [log_sums.at[row, head, own], tiles.query_segments.at[row, own], tiles.key_segments.at[row]]
        _fetch(blocks + vectors, buffers, ready)
        over_keys = _start_stream([k, v], tiles.key_spans.at[row, own], k_blocks, v_blocks, arrived)
        plgpu.barrier_wait(ready)
        segments, log_sum = _read(query_segments, BY_ROW), _read(log_sum_block, BY_ROW)
        mean = (_read(out_block, TILE).astype(jnp.float32) * _read(d_out_block, TILE).astype(jnp.float32)).sum(axis=1)

        def step(other: Array, k_block: Ref, v_block: Ref, gradient: Array) -> Array:
            seen = _seen(segments, _read(key_segments.at[other], BY_COLUMN), own - other if causal else None)
            scores = _times_transposed(q_block, k_block)
            weights = jnp.where(seen, jnp.exp2(scores * (scale * math.log2(math.e)) - _across(log_sum, scores)), 0.0)
            d_scores = weights * (_times_transposed(d_out_block, v_block) - _across(mean, scores))
            return _add_product(gradient, d_scores, k_block)

        gradient = over_keys(step, _filled(q_block.shape, 0, TILE))
        _store([gradient * scale, mean], [q_block, log_sum_block], [_block(d_q, own), means.at[row, head, own]])

    scratch = [
        *[_block_buffer(q)] * 3,
        plgpu.SMEM((BLOCK,), jnp.float32),
        plgpu.SMEM((BLOCK,), jnp.int32),
        plgpu.SMEM(tiles.key_segments.shape[1:], jnp.int32),
        plgpu.Barrier(num_arrivals=6),
    ]
    return _launch(kernel, q, [q, _per_query(q)], scratch, interpret)(q, k, v, out, d_out, log_sums, tiles)


@partial(jax.jit, static_argnums=(7, 8))
def _key_gradients(
    q: Array,
    k: Array,
    v: Array,
    d_out: Array,
    log_sums: Array,
    means: Array,
    tiles: Tiles,
    causal: bool,
    interpret: Any,
) -> tuple[Array, Array]:
    """Of the keys and the values. Its tiles are transposed: a row is a key."""
    scale = 1 / math.sqrt(q.shape[-1])

    def kernel(
        q: Ref, k: Ref, v: Ref, d_out: Ref, log_sums: Ref, means: Ref, tiles: Any, d_k: Ref, d_v: Ref, *scratch: Ref
    ) -> None:
        *buffers, ready, q_blocks, d_out_blocks, arrived = scratch
        k_block, v_block, row_log_sums, row_means, query_segments, key_segments = buffers
        row, head, own = _instance()
        per_query = [log_sums.at[row, head], means.at[row, head], tiles.query_segments.at[row]]
        _fetch([_block(k, own), _block(v, own), *per_query, tiles.key_segments.at[row, own]], buffers, ready)
        over_queries = _start_stream([q, d_out], tiles.query_spans.at[row, own], q_blocks, d_out_blocks, arrived)
        plgpu.barrier_wait(ready)
        segments = _read(key_segments, BY_ROW)

        def step(other: Array, q_block: Ref, d_out_block: Ref, gradients: Any) -> Any:
            d_keys, d_values = gradients
            seen = _seen(segments, _read(query_segments.at[other], BY_COLUMN), other - own if causal else None, True)
            scores = _times_transposed(k_block, q_block)
            log_sum = _down(_read(row_log_sums.at[other], BY_COLUMN), scores)
            weights = jnp.where(seen, jnp.exp2(scores * (scale * math.log2(math.e)) - log_sum), 0.0)
            d_values = _add_product(d_values, weights, d_out_block)
            mean = _down(_read(row_means.at[other], BY_COLUMN), scores)
            d_scores = weights * (_times_transposed(v_block, d_out_block) - mean)
            return _add_product(d_keys, d_scores, q_block), d_values

        d_keys, d_values = over_queries(step, (_filled(k_block.shape, 0, TILE), _filled(v_block.shape, 0, TILE)))
        _store([d_keys * scale, d_values], [k_block, v_block], [_block(d_k, own), _block(d_v, own)])

    scratch = [
        *[_block_buffer(k)] * 2,
        *[plgpu.SMEM(log_sums.shape[2:], jnp.float32)] * 2,
        plgpu.SMEM(tiles.query_segments.shape[1:], jnp.int32),
        plgpu.SMEM((BLOCK,), jnp.int32),
        plgpu.Barrier(num_arrivals=6),
    ]
    return _launch(kernel, k, [k, v], scratch, interpret)(q, k, v, d_out, log_sums, means, tiles)


def _save(q: Array, k: Array, v: Array, tiles: Tiles, causal: bool, interpret: Any) -> tuple[Array, Any]:
    out, log_sums = _forward(q, k, v, tiles, causal, interpret)
    return out, (q, k, v, out, log_sums, tiles)


def _backward(causal: bool, interpret: Any, saved: Any, d_out: Array) -> tuple[Array, Array, Array, None]:
    q, k, v, out, log_sums, tiles = saved
    d_q, means = _query_gradient(q, k, v, out, d_out, log_sums, tiles, causal, interpret)
    d_k, d_v = _key_gradients(q, k, v, d_out, log_sums, means, tiles, causal, interpret)
    return d_q, d_k, d_v, None


flash_attend.defvjp(_save, _backward)


def _launch(
    kernel: Callable[..., None], owned: Array, outputs: Sequence[Any], scratch: list[Any], interpret: Any
) -> Any:
    """An instance for each block of each head of `owned`. The buffers of a stream are added to `scratch`."""
    batch, length, heads, _ = owned.shape
    stream = [*[_block_buffer(owned, STAGES)] * 2, plgpu.Barrier(num_arrivals=2, num_barriers=STAGES)]
    return plgpu.kernel(
        kernel,
        out_type=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs],
        scratch_types=scratch + stream,
        # The last axis changes fastest, so instances that stream the same blocks find them in the cache.
        grid=(batch, heads, length // BLOCK),
        grid_names=("row", "head", "block"),
        compiler_params=plgpu.CompilerParams(approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Warpgroup),
        interpret=interpret,
    )


def _instance() -> tuple[Array, Array, Array]:
    return jax.lax.axis_index("row"), jax.lax.axis_index("head"), jax.lax.axis_index("block")


def _block(x: Ref, number: Array) -> Ref:
    row, head, _ = _instance()
    return x.at[row, pl.ds(number * BLOCK, BLOCK), head]


def _block_buffer(x: Array, *stages: int) -> Any:
    """In the swizzled tiles that tensor cores read."""
    tile_bytes = min(128, x.shape[-1] * x.dtype.itemsize)
    transforms = plgpu.TilingTransform((8, tile_bytes // x.dtype.itemsize)), plgpu.SwizzleTransform(tile_bytes)
    return plgpu.SMEM((*stages, BLOCK, x.shape[-1]), x.dtype, transforms=transforms)


def _per_query(q: Array) -> jax.ShapeDtypeStruct:
    batch, queries, heads, _ = q.shape
    return jax.ShapeDtypeStruct((batch, heads, queries // BLOCK, BLOCK), jnp.float32)


def _fetch(sources: Sequence[Ref], buffers: Sequence[Ref], barrier: Ref) -> None:
    for source, buffer in zip(sources, buffers, strict=True):
        plgpu.copy_gmem_to_smem(source, buffer, barrier)


def _store(values: Sequence[Array], buffers: Sequence[Ref], destinations: Sequence[Ref]) -> None:
    for value, buffer in zip(values, buffers, strict=True):
        buffer[...] = value.astype(buffer.dtype)
    plgpu.commit_smem()
    for buffer, destination in zip(buffers, destinations, strict=True):
        plgpu.copy_smem_to_gmem(buffer, destination)
    plgpu.wait_smem_to_gmem(0, wait_read_only=True)


def _start_stream(sources: Sequence[Ref], span: Ref, *scratch: Ref) -> Callable[..., Any]:
    """Starts to fetch the blocks of `span`. Gives a function that folds `step(number, *blocks, carry)` over them."""
    *buffers, arrived = scratch
    first, end = span[0], span[1]

    def fetch(number: Array, slot: Any) -> None:
        @pl.when(number < end)
        def _() -> None:
            _fetch([_block(x, number) for x in sources], [buffer.at[slot] for buffer in buffers], arrived.at[slot])

    def fold(step: Callable[..., Any], start: Any) -> Any:
        def visit(number: Array, carry: Any) -> Any:
            slot = jax.lax.rem(number - first, jnp.int32(STAGES))
            plgpu.barrier_wait(arrived.at[slot])
            carry = step(number, *(buffer.at[slot] for buffer in buffers), carry)
            fetch(number + STAGES, slot)
            return carry

        return jax.lax.fori_loop(first, end, visit, start)

    for slot in range(STAGES):
        fetch(first + slot, slot)
    return fold


def _seen(rows: Array, columns: Array, blocks_behind: Array | None, transposed: bool = False) -> Array:
    """A tile of the mask, from its segments. For a causal one, the keys are `blocks_behind` the queries."""
    shape = BLOCK, BLOCK
    seen = jax.lax.broadcast_in_dim(rows, shape, [0]) == jax.lax.broadcast_in_dim(columns, shape, [1])
    if blocks_behind is None:
        return seen
    query, key = (
        plgpu.broadcasted_iota(jnp.int32, shape, axis, layout=TILE) for axis in (int(transposed), int(not transposed))
    )
    return seen & (key - query <= blocks_behind * BLOCK)


def _times_transposed(a: Ref, b: Ref) -> Array:
    def multiply(total: Ref) -> Array:
        plgpu.wgmma(total, a, b.transpose((1, 0)))
        return total[...]

    return pl.run_scoped(multiply, plgpu.ACC((BLOCK, BLOCK), jnp.float32))


def _add_product(total: Array, a: Array, b: Ref) -> Array:
    return pl.run_state(lambda total: plgpu.wgmma(total, a.astype(b.dtype), b))(plgpu.ACC.init(total))


def _read(buffer: Ref, layout: Any) -> Array:
    return plgpu.layout_cast(buffer[...], layout)


def _filled(shape: tuple[int, ...], value: float, layout: Any) -> Array:
    return plgpu.layout_cast(jnp.full(shape, value, jnp.float32), layout)


def _across(by_row: Array, like: Array) -> Array:
    return jax.lax.broadcast_in_dim(by_row, like.shape, [0])


def _down(by_column: Array, like: Array) -> Array:
    return jax.lax.broadcast_in_dim(by_column, like.shape, [1])
