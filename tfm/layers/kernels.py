"""Which version of `attend` a training run gets. A fused kernel has to match the plain core here before it is used."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tfm.errors import UserError, first_line
from tfm.layers.attention import Attend, Mask, attend
from tfm.layers.config import TransformerConfig
from tfm.layers.fast_attention import cpu_attend
from tfm.layers.fused_attention import SPLASH_MULTIPLE, cudnn_attend, splash_attend
from tfm.runtime.devices import jit

FUSED: dict[str, tuple[Attend, str]] = {"cudnn": (cudnn_attend, "gpu"), "splash": (splash_attend, "tpu")}
TOLERANCE = 0.05  # of the largest value: wide enough for bfloat16, and far below what a wrong mask gives


class Kernel(NamedTuple):
    attend: Attend
    description: str


def choose_kernel(asked: str, config: TransformerConfig, dtype: Any, length: int) -> Kernel:
    """`length` is that of a row. A kernel that was asked for is not checked until `require_kernel`."""
    if asked != "auto":
        return Kernel(FUSED[asked][0] if asked in FUSED else attend, asked)
    name = next((name for name, (_, platform) in FUSED.items() if platform == jax.default_backend()), None)
    if not name:
        return Kernel(cpu_attend, "plain, with its gradient written out (chosen for a CPU)")
    if name == "splash" and length < 4 * SPLASH_MULTIPLE:
        return Kernel(attend, f"plain (chosen, since rows of {length} tokens are too short to gain from splash)")
    if fault := obstacle(name, config, dtype):
        return Kernel(attend, f"plain (chosen, since {name} {fault})")
    return Kernel(FUSED[name][0], f"{name} (chosen for this device)")


def require_kernel(asked: str, config: TransformerConfig, dtype: Any) -> None:
    if asked in FUSED and (fault := obstacle(asked, config, dtype)):
        raise UserError(f"--attention {asked} {fault}; use --attention auto")


def obstacle(name: str, config: TransformerConfig, dtype: Any) -> str | None:
    kernel, platform = FUSED[name]
    if jax.default_backend() != platform:
        return f"needs a {platform.upper()}, and JAX has found a {jax.default_backend().upper()}"
    if name == "cudnn" and jnp.dtype(dtype) != jnp.bfloat16:
        return "needs --dtype bfloat16"
    try:
        error = mismatch(kernel, config.heads, config.head_width, dtype, config.positions == "alibi")
    except Exception as failure:  # a compiler's or a driver's, of any kind
        return f"cannot run this model ({first_line(failure)})"
    return None if error < TOLERANCE else f"differs from plain attention by {error:.0%} on this device"


def mismatch(kernel: Attend, heads: int, depth: int, dtype: Any, biased: bool = False) -> float:
    """The largest relative difference from the plain core, in results and gradients, on packed and padded rows."""
    chance = np.random.default_rng(0)
    queries = np.repeat([[1, 2, 0], [1, 1, 1], [0, 0, 0]], [20, 30, 10], axis=1)
    other_keys = np.repeat([[1, 2], [1, 0], [0, 0]], [28, 100], axis=1)
    errors = []
    for keys, causal in ((queries, False), (queries, True), (other_keys, False)):
        q, k, v, weights = (chance.normal(size=(*x.shape, heads, depth)) for x in (queries, keys, keys, queries))
        bias = jnp.asarray(chance.normal(size=(3, heads, 60, keys.shape[1])), jnp.float32) if biased else None
        inputs = [jnp.asarray(x, dtype) for x in (q, k, v)], Mask(jnp.asarray(queries), jnp.asarray(keys), causal), bias
        found, wanted = (jit(_with_gradients, static_argnums=0)(f, *inputs, weights) for f in (kernel, attend))
        errors += [
            np.abs(np.float32(a) - np.float32(b)).max() / np.abs(np.float32(b)).max()
            for a, b in zip(found, wanted, strict=True)
        ]
    return float(np.nan_to_num(errors, nan=np.inf).max())


def _with_gradients(kernel: Attend, qkv: list[jax.Array], mask: Mask, bias: Any, weights: jax.Array) -> list[jax.Array]:
    real = (mask.query_segments > 0)[..., None, None]
    result, backward = jax.vjp(lambda q, k, v: kernel(q, k, v, mask, bias) * real, *qkv)
    return [result, *backward(weights)]
