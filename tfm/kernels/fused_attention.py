"""`attend` as one kernel that never stores the queries × keys matrix: cuDNN's on GPUs, and splash on TPUs."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfm.layers.attention import Mask, attend

CUDNN_MULTIPLE, SPLASH_MULTIPLE = 8, 128
# Of the queries and keys that are added to make a kernel's lengths. No real token has it.
_ADDED = -1


def cudnn_attend(
    q: Float[Array, "batch queries heads head_width"],
    k: Float[Array, "batch keys heads head_width"],
    v: Float[Array, "batch keys heads head_width"],
    mask: Mask,
    bias: Float[Array, "#batch heads queries keys"] | None = None,
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> Float[Array, "batch queries heads head_width"]:
    """cuDNN has no segment ids, so packing goes in as a dense mask.

    Its packed layout pays for the most segments that a row may have, as if each were a whole row. On an H200 it beat
    the mask with room for 2 segments in 512 tokens, was level with room for 8, and took 2.7 times as long with 32.
    """
    if not _are_alike(q, v):
        return attend(q, k, v, mask, bias)
    queries = q.shape[1]
    q, k, v, mask = _padded(q, k, v, mask, CUDNN_MULTIPLE)
    if bias is not None:
        spare = (0, q.shape[1] - bias.shape[2]), (0, k.shape[1] - bias.shape[3])
        bias = jnp.pad(bias, ((0, 0), (0, 0), *spare)).astype(q.dtype)
    result = jax.nn.dot_product_attention(q, k, v, bias, mask.dense(), implementation=implementation)
    return result[:, :queries]


def splash_attend(
    q: Float[Array, "batch queries heads head_width"],
    k: Float[Array, "batch keys heads head_width"],
    v: Float[Array, "batch keys heads head_width"],
    mask: Mask,
    bias: Float[Array, "#batch heads queries keys"] | None = None,
    interpret: bool = False,
) -> Float[Array, "batch queries heads head_width"]:
    """With `interpret`, it runs slowly on any device."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash  # slow to import

    if bias is not None or mask.window is not None or (mask.causal and q.shape[1] != k.shape[1]):
        raise ValueError("splash takes neither a bias, as --positions alibi has, nor a window, nor a cache")
    if not _are_alike(q, v):
        return attend(q, k, v, mask, bias)
    queries = q.shape[1]
    q, k, v, mask = _padded(q, k, v, mask, SPLASH_MULTIPLE)
    shape = q.shape[1], k.shape[1]
    seen: Any = splash.CausalMask(shape) if mask.causal else splash.FullMask(shape)
    block_q, block_k = (next(size for size in (512, 256, 128) if length % size == 0) for length in shape)
    sizes = splash.BlockSizes(block_q, block_k, block_k, block_q, block_k, block_k, use_fused_bwd_kernel=True)
    with jax.ensure_compile_time_eval():
        kernel = splash.make_splash_mha_single_device(
            splash.MultiHeadMask([seen] * q.shape[2]), block_sizes=sizes, interpret=interpret
        )
    scaled = (q.astype(jnp.float32) * q.shape[-1] ** -0.5).astype(q.dtype)
    segments = splash.SegmentIds(mask.query_segments, mask.key_segments)
    result = jax.vmap(kernel)(*(x.swapaxes(1, 2) for x in (scaled, k, v)), segments)
    return result.swapaxes(1, 2)[:, :queries]


def _are_alike(q: Array, v: Array) -> bool:
    """Kernels take values of the queries' type and width, which the one-hot ones that read out the weights are not."""
    return (v.dtype, v.shape[-1]) == (q.dtype, q.shape[-1])


def _padded(q: Array, k: Array, v: Array, mask: Mask, multiple: int) -> tuple[Array, Array, Array, Mask]:
    """Lengths that a kernel takes. A padding query with no key to see, which kernels fail on, sees the first key's."""

    def pad(x: Array, value: int = 0) -> Array:
        return jnp.pad(x, [(0, 0), (0, -x.shape[1] % multiple)] + [(0, 0)] * (x.ndim - 2), constant_values=value)

    queries, keys = pad(mask.query_segments, _ADDED), pad(mask.key_segments, _ADDED)
    queries = jnp.where((queries[:, :, None] == keys[:, None]).any(axis=-1), queries, keys[:, :1])
    return pad(q), pad(k), pad(v), Mask(queries, keys, mask.causal, mask.offset, mask.window)
