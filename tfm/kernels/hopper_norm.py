"""LayerNorm(x + Dropout(y)) in one pass over memory each way, written in Pallas. XLA takes two and three.

A warp holds a whole token in its registers, so the sums over a token's features never leave it.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from tfm.kernels.norm import fast_add_and_norm
from tfm.layers.dropout import Dropout, is_kept, row_keys

WARPS = 4
WIDTH_MULTIPLE = 128  # 32 threads, each with the 4 numbers of one load
TOKENS = WARPS  # in a kernel's registers at once
BACKWARD_TOKENS = 64  # that one instance goes through, adding up their gradients of the scale and the bias
LAYOUT = plgpu.Layout.TILED(
    plgpu.Tiling(((WARPS, WIDTH_MULTIPLE), (4,))), warp_dims=(-3,), lane_dims=(-2,), vector_dim=-1
)
Ref = Any


def hopper_add_and_norm(x: Array, y: Array, dropout: Dropout, scale: Array, bias: Array, epsilon: float) -> Array:
    if x.shape[1] % TOKENS or not x.dtype == y.dtype == jnp.bfloat16:
        return fast_add_and_norm(x, y, dropout, scale, bias, epsilon)
    if dropout.seeds is None:
        return _add_and_norm(x, y, scale, bias, jnp.zeros(len(x), jnp.uint32), 0.0, epsilon)
    return _add_and_norm(x, y, scale, bias, row_keys(dropout.seeds, dropout.site), dropout.rate, epsilon)


@partial(jax.custom_vjp, nondiff_argnums=(5, 6))
def _add_and_norm(x: Array, y: Array, scale: Array, bias: Array, keys: Array, rate: float, epsilon: float) -> Array:
    return _forward(x, y, scale, bias, keys, rate, epsilon)[0]


@partial(jax.jit, static_argnums=(5, 6))
def _forward(x: Array, y: Array, scale: Array, bias: Array, keys: Array, rate: float, epsilon: float) -> Any:
    def kernel(x: Ref, y: Ref, scale: Ref, bias: Ref, keys: Ref, out: Ref, sums: Ref) -> None:
        row, first = jax.lax.axis_index("row"), jax.lax.axis_index("block") * TOKENS
        here = row, pl.ds(first, TOKENS)
        total = _load(x.at[here]) + _dropout(_load(y.at[here]), rate, keys[row], first)
        rounded = total.astype(sums.dtype)
        sums[here] = rounded
        unit, _ = _standardise(rounded.astype(jnp.float32), epsilon)
        out[here] = (unit * _load(scale) + _load(bias)).astype(out.dtype)

    scale, bias = (jnp.broadcast_to(v, (TOKENS, len(v))) for v in (scale, bias))
    return _launch(kernel, [x, x], (len(x), x.shape[1] // TOKENS))(x, y, scale, bias, keys)


@partial(jax.jit, static_argnums=(0, 1))
def _backward(rate: float, epsilon: float, saved: Any, cotangent: Array) -> Any:
    sums, scale, keys = saved
    batch, length, width = sums.shape
    blocks = math.ceil(length / BACKWARD_TOKENS)

    def kernel(sums: Ref, d_out: Ref, scale: Ref, keys: Ref, d_x: Ref, d_y: Ref, d_scale: Ref, d_bias: Ref) -> None:
        row, block = jax.lax.axis_index("row"), jax.lax.axis_index("block")
        key, scales = keys[row], _load(scale)

        def visit(number: Array, totals: Any) -> Any:
            here = row, pl.ds(number * TOKENS, TOKENS)
            total, d = _load(sums.at[here]), _load(d_out.at[here])
            unit, inverse_stddev = _standardise(total, epsilon)
            d_unit = d * scales
            d_total = inverse_stddev * (d_unit - _mean(d_unit) - unit * _mean(d_unit * unit))
            d_x[here] = d_total.astype(d_x.dtype)
            d_y[here] = _dropout(d_total, rate, key, number * TOKENS).astype(d_y.dtype)
            return totals[0] + d * unit, totals[1] + d

        zeros = plgpu.layout_cast(jnp.zeros((TOKENS, width), jnp.float32), LAYOUT)
        first = block * (BACKWARD_TOKENS // TOKENS)
        end = jnp.minimum(first + BACKWARD_TOKENS // TOKENS, length // TOKENS)
        scale_total, bias_total = jax.lax.fori_loop(first, end, visit, (zeros, zeros))
        d_scale[row, block] = scale_total.astype(d_scale.dtype)
        d_bias[row, block] = bias_total.astype(d_bias.dtype)

    parts = jax.ShapeDtypeStruct((batch, blocks, TOKENS, width), sums.dtype)
    scale = jnp.broadcast_to(scale, (TOKENS, width))
    d_x, d_y, d_scale, d_bias = _launch(kernel, [sums, sums, parts, parts], (batch, blocks))(
        sums, cotangent, scale, keys
    )
    return d_x, d_y, d_scale.sum((0, 1, 2), jnp.float32), d_bias.sum((0, 1, 2), jnp.float32), None


def _save(x: Array, y: Array, scale: Array, bias: Array, keys: Array, rate: float, epsilon: float) -> Any:
    out, sums = _forward(x, y, scale, bias, keys, rate, epsilon)
    return out, (sums, scale, keys)


_add_and_norm.defvjp(_save, _backward)


def _launch(kernel: Any, outputs: list[Any], grid: tuple[int, int]) -> Any:
    return plgpu.kernel(
        kernel,
        out_type=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs],
        grid=grid,
        grid_names=("row", "block"),
        compiler_params=plgpu.CompilerParams(approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Lane),
    )


def _load(ref: Ref) -> Array:
    index = [()] if jax.__version_info__ < (0, 11) else []  # which `load` needed then
    return plgpu.load(ref, *index, layout=LAYOUT, optimized=False).astype(jnp.float32)


def _mean(x: Array) -> Array:
    return plgpu.layout_cast(jax.lax.broadcast_in_dim(x.sum(axis=1) * (1 / x.shape[1]), x.shape, [0]), LAYOUT)


def _standardise(x: Array, epsilon: float) -> tuple[Array, Array]:
    centred = x - _mean(x)
    variance = (centred * centred).sum(axis=1) * (1 / x.shape[1])
    inverse_stddev = plgpu.layout_cast(
        jax.lax.broadcast_in_dim(jax.lax.rsqrt(variance + epsilon), x.shape, [0]), LAYOUT
    )
    return centred * inverse_stddev, inverse_stddev


def _dropout(x: Array, rate: float, key: Array, first: Array) -> Array:
    if not rate:
        return x
    token, feature = (plgpu.broadcasted_iota(jnp.uint32, x.shape, axis, layout=LAYOUT) for axis in (0, 1))
    offsets = (first.astype(jnp.uint32) + token) * x.shape[1] + feature
    return jnp.where(is_kept(key, offsets, rate), x * (1 / (1 - rate)), 0.0)
