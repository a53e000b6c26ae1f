"""What the machine can do: its precision, its speed and its memory."""

import math
import re
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax.sharding import NamedSharding, PartitionSpec

from tfm.runtime.devices import replicated
from tfm.runtime.target import ROWS, Target

Precision = Literal["float32", "bfloat16"]
# Dense bfloat16 TFLOP/s of one JAX device, as its maker states them. The first name that matches counts.
PEAK_TFLOPS = {
    "B200": 2250, "H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989,
    "A100": 312, "L40S": 362, "L4": 121,
    "TPU v4": 275, "TPU v5 lite": 197, "TPU v5p": 459, "TPU v5": 459, "TPU v6 lite": 918,
}  # fmt: skip


def default_precision(training: bool, target: Target | None = None) -> Precision:
    """Training takes bfloat16 where the hardware multiplies in it. Inference never does: it would move the outputs."""
    if not training:
        return "float32"
    target = target or Target.here()
    if target.platform == "cpu":
        native = "avx512_bf16" in cpu_features()
    else:
        native = target.platform == "tpu" or target.generation >= 8
    return "bfloat16" if native else "float32"


def peak_flops(dtype: Precision | None) -> float | None:
    """Of all devices together, or None for a kind that is not known. A CPU's is measured."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        peaks = (peak for name, peak in PEAK_TFLOPS.items() if re.search(rf"{name}\b", device.device_kind))
        return next((peak * 1e12 * jax.device_count() for peak in peaks), None)
    matrix = np.ones((768, 768), np.float32)
    seconds = _least_seconds(lambda: matrix @ matrix)
    if dtype == "bfloat16":  # which NumPy lacks
        times = 2 * jax.local_device_count()
        half = replicated(matrix.astype(jnp.bfloat16))
        rows = jax.device_put(np.tile(half, (times, 1)), NamedSharding(Target.here().mesh, PartitionSpec(ROWS)))
        multiply = jax.jit(partial(jnp.matmul, preferred_element_type=jnp.float32))
        seconds = min(seconds, _least_seconds(lambda: multiply(rows, half).block_until_ready()) / times)
    return 2 * len(matrix) ** 3 / seconds * jax.process_count()


def _least_seconds(action: Callable[[], object]) -> float:
    return min(timeit.repeat(action, number=1, repeat=8))


def device_memory(target: Target) -> float:
    """The bytes that JAX may use on each device."""
    if target.platform == "cpu":
        return (psutil.virtual_memory().total + psutil.swap_memory().total) / target.local.count
    if not target.present:
        return target.memory
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)


def peak_memory() -> int | None:
    """The most bytes that an accelerator of this process has held."""
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def is_out_of_memory(error: BaseException) -> bool:
    """Of XLA's errors, as it compiles a program or runs one."""
    return isinstance(error, jax.errors.JaxRuntimeError) and "RESOURCE_EXHAUSTED" in str(error)


def cpu_features() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^(flags|Features)\s*:.*", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[0] if found else ""
