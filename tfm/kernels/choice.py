"""Which operations a target gets. A fused attention kernel has to match the plain core there before it is used."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp

from tfm.errors import UserError, first_line
from tfm.kernels.activation import recomputed_activate
from tfm.kernels.checks import TOLERANCE, mismatch
from tfm.kernels.cpu_attention import cpu_attend
from tfm.kernels.fused_attention import SPLASH_MULTIPLE, cudnn_attend, splash_attend
from tfm.kernels.linear import accelerator_affine, cpu_affine
from tfm.kernels.norm import fast_layer_norm
from tfm.kernels.vocabulary_loss import ACCELERATOR_LOSS, CPU_LOSS
from tfm.layers.attention import Attend, attend
from tfm.layers.config import TransformerConfig
from tfm.layers.operations import Operations
from tfm.runtime.target import Target

# A CPU would wait for the conversions of low-precision states, where an accelerator waits for memory.
CPU = Operations(affine=cpu_affine, layer_norm=fast_layer_norm, vocabulary_loss=CPU_LOSS)
ACCELERATOR = Operations(
    affine=accelerator_affine,
    layer_norm=fast_layer_norm,
    activate=recomputed_activate,
    vocabulary_loss=ACCELERATOR_LOSS,
    low_precision_states=True,
)
OPERATIONS = {"cpu": CPU, "gpu": ACCELERATOR, "tpu": ACCELERATOR}
FUSED: dict[str, tuple[Attend, str]] = {"cudnn": (cudnn_attend, "gpu"), "splash": (splash_attend, "tpu")}


class Kernel(NamedTuple):
    attend: Attend
    name: str  # as --attention has it
    reason: str = ""


def operations_for(target: Target, attention: Attend = attend) -> Operations:
    return dataclasses.replace(OPERATIONS.get(target.platform, ACCELERATOR), attend=attention)


def for_inference(module: Any, target: Target, length: int = 0) -> Any:
    """A copy of a module with the target's operations. Given the `length` of its rows, its attention is fused too."""
    attention: Attend = attend
    if length and target.platform != "cpu" and getattr(module, "attend", None) is attend:
        attention = choose_kernel("auto", target, module.config, module.dtype, length).attend
    return module.clone(operations=operations_for(target, attention))


def choose_kernel(asked: str, target: Target, config: TransformerConfig, dtype: Any, length: int) -> Kernel:
    """`length` is that of a row. A kernel that was asked for is not checked until `require_kernel`."""
    if asked != "auto":
        return Kernel(FUSED[asked][0] if asked in FUSED else attend, asked)
    name = next((name for name, (_, platform) in FUSED.items() if platform == target.platform), None)
    if not name:
        return Kernel(cpu_attend, "plain", "with its gradient written out for a CPU")
    if name == "splash" and length < 4 * SPLASH_MULTIPLE:
        return Kernel(attend, "plain", f"since rows of {length} tokens are too short to gain from splash")
    if fault := _obstacle(name, target, config, dtype):
        return Kernel(attend, "plain", f"since {name} {fault}")
    checked = "checked on this device" if target.present else "assumed to pass its check on the device"
    return Kernel(FUSED[name][0], name, checked)


def require_kernel(asked: str, target: Target, config: TransformerConfig, dtype: Any) -> None:
    if asked in FUSED and (fault := _obstacle(asked, target, config, dtype)):
        raise UserError(f"--attention {asked} {fault}; use --attention auto")


def _obstacle(name: str, target: Target, config: TransformerConfig, dtype: Any) -> str | None:
    kernel, platform = FUSED[name]
    biased = config.positions == "alibi"
    if target.platform != platform:
        return f"needs a {platform.upper()}, and this run is on a {target.platform.upper()}"
    if name == "cudnn" and jnp.dtype(dtype) != jnp.bfloat16:
        return "needs --dtype bfloat16"
    if name == "splash" and biased:
        return "cannot go with --positions alibi"
    return _failed_check(kernel, config.heads, config.head_width, dtype, biased) if target.present else None


@functools.cache
def _failed_check(kernel: Attend, heads: int, depth: int, dtype: Any, biased: bool) -> str | None:
    try:
        error = mismatch(kernel, heads, depth, dtype, biased)
    except Exception as failure:  # a compiler's or a driver's, of any kind
        return f"cannot run this model ({first_line(failure)})"
    return None if error < TOLERANCE else f"differs from plain attention by {error:.0%} on this device"
