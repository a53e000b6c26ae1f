"""Which operations a target gets. A fused kernel has to match its plain twin on the device before it is used."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tfm.data.datasets.windows import power_of_two
from tfm.errors import UserError, first_line
from tfm.kernels.activation import epilogue_activate, lean_contracted, recomputed_activate
from tfm.kernels.checks import TOLERANCE, attention_mismatch
from tfm.kernels.convolution import tabled_responses
from tfm.kernels.cpu_attention import cpu_attend, tiled_if_long
from tfm.kernels.fused_attention import cudnn_attend, splash_attend
from tfm.kernels.last_block import skipping_states_at
from tfm.kernels.linear import accelerator_affine, cpu_affine
from tfm.kernels.norm import fast_layer_norm, rehashed_dropout
from tfm.kernels.vocabulary_loss import ACCELERATOR_LOSS, CPU_LOSS
from tfm.layers.attention import Attend, Mask, attend
from tfm.layers.config import TransformerConfig
from tfm.layers.convolution import highest_responses
from tfm.layers.dropout import dropout
from tfm.layers.embedding import vocabulary_loss
from tfm.layers.feed_forward import activate, contracted
from tfm.layers.linear import affine
from tfm.layers.norm import layer_norm
from tfm.layers.operations import PLAIN, Operations
from tfm.layers.stack import states_at
from tfm.runtime.target import Target

# A CPU would wait for the conversions of low-precision states, where an accelerator waits for memory.
CPU = PLAIN.using(
    {
        affine: cpu_affine,
        layer_norm: fast_layer_norm,
        dropout: rehashed_dropout,
        vocabulary_loss: CPU_LOSS,
        states_at: skipping_states_at,
        highest_responses: tabled_responses,
    }
)
TPU = replace(CPU, low_precision_states=True).using(
    {affine: accelerator_affine, activate: recomputed_activate, vocabulary_loss: ACCELERATOR_LOSS}
)
GPU = TPU.using({activate: epilogue_activate, contracted: lean_contracted})


class Fused(NamedTuple):
    attend: Attend
    platform: str
    shortest_row: int  # that gains from it

    def attend_if_long(self, q: Array, k: Array, v: Array, mask: Mask, bias: Array | None = None) -> Array:
        """For inference, whose rows are as long as the texts of each batch need."""
        kernel = self.attend if k.shape[1] >= self.shortest_row else attend
        return kernel(q, k, v, mask, bias)


FUSED = {"cudnn": Fused(cudnn_attend, "gpu", 0), "splash": Fused(splash_attend, "tpu", 512)}


class Choice(NamedTuple):
    operations: Operations
    attention: str  # the kernel, as --attention names it
    notes: list[str]  # for the log


def operations_for(target: Target) -> Operations:
    """Those that need no check. Attention is plain."""
    return {"cpu": CPU, "gpu": GPU}.get(target.platform, TPU)


def for_inference(module: Any, target: Target, length: int = 0) -> Any:
    """A copy of a module with the target's operations. Given the longest text's `length`, attention may be fused.

    Not in float32, since a fused kernel may round the operands of its products. A CPU's tiles do not.
    """
    operations = operations_for(target)
    if target.platform == "cpu":
        operations = operations.using({attend: tiled_if_long})
    elif length and getattr(module, "attend", None) is attend and jnp.dtype(module.dtype) != jnp.float32:
        longest_row = power_of_two(length)
        name, _ = _first_usable(target, module.config, module.dtype, longest_row)
        if name:
            operations = operations.using({attend: FUSED[name].attend_if_long})
    return module.clone(operations=operations)


def for_training(asked: str, target: Target, config: TransformerConfig, dtype: Any, length: int) -> Choice:
    """`asked` is --attention, or "own" for a user's function. `length` is that of a row.

    A kernel that was asked for is not checked until `require_kernel`, so that any machine can prepare the data.
    """
    operations, name, notes = operations_for(target), asked, []
    checked = "checked on this device" if target.present else "assumed to pass its check on the device"
    if asked == "auto" and target.platform == "cpu":
        operations, name = operations.using({attend: cpu_attend}), "plain"
        notes.append("attention: plain, with its gradient written out for a CPU")
    elif asked == "auto":
        found, reasons = _first_usable(target, config, dtype, length)
        name = found or "plain"
        notes.append("; ".join([f"attention: {name}, {checked}" if found else "attention: plain", *reasons]))
    elif asked != "own":
        notes.append(f"attention: {asked}")
    if name in FUSED:
        operations = operations.using({attend: FUSED[name].attend})
    if name == "cudnn" and jax.__version_info__ < (0, 11, 1):
        notes.append(
            f"JAX {jax.__version__} has cuDNN compute a gradient for the mask, which nothing uses; "
            "to spare that, use Python 3.12 or later and run: pip install 'jax[cuda12]>=0.11.1'"
        )
    return Choice(operations, name, notes)


def require_kernel(asked: str, target: Target, config: TransformerConfig, dtype: Any) -> None:
    if asked in FUSED and (fault := _obstacle(asked, target, config, dtype)):
        raise UserError(f"--attention {asked} {fault}; use --attention auto")


def _first_usable(target: Target, config: TransformerConfig, dtype: Any, length: int) -> tuple[str | None, list[str]]:
    """Also gives the reasons against the kernels before it."""
    reasons = []
    for name, fused in FUSED.items():
        if fused.platform != target.platform:
            continue
        if length < fused.shortest_row:
            reasons.append(f"{name} gains nothing on rows of {length} tokens")
        elif fault := _obstacle(name, target, config, dtype):
            reasons.append(f"{name} {fault}")
        else:
            return name, reasons
    return None, reasons


def _obstacle(name: str, target: Target, config: TransformerConfig, dtype: Any) -> str | None:
    kernel, platform, _ = FUSED[name]
    if target.platform != platform:
        return f"needs a {platform.upper()}, and this run is on a {target.platform.upper()}"
    if platform == "gpu" and jnp.dtype(dtype) != jnp.bfloat16:
        return "needs --dtype bfloat16"
    if name == "splash" and config.biases_scores:
        return f"cannot go with --positions {config.positions}"
    if name == "splash" and config.local_window:
        return "cannot go with --local-window"
    # With no GPU to ask, JAX refuses the wider heads that an H100 takes.
    if name == "cudnn" and not target.present and config.head_width not in range(8, 129, 8):
        return "is planned only for heads of up to 128 features, in multiples of 8"
    if not target.present:
        return None
    return _failure(kernel, config.heads, config.head_width, dtype, config.biases_scores)


@functools.cache
def _failure(*arguments: Any) -> str | None:
    try:
        error = attention_mismatch(*arguments)
    except Exception as failure:  # a compiler's or a driver's, of any kind
        return f"cannot run this model ({first_line(failure)})"
    return None if error < TOLERANCE else f"differs from the plain version by {error:.0%} on this device"
