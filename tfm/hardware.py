"""Choices that follow the machine."""

import contextlib
import ctypes
import platform
import re
import time
import zlib
from pathlib import Path
from typing import Literal

import jax
import numpy as np

from tfm.paths import user_cache

Precision = Literal["float32", "bfloat16"]
# Dense bfloat16 TFLOP/s of one JAX device, as its maker states them. The first name that matches counts.
PEAK_TFLOPS = {
    "B200": 2250, "H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989,
    "A100": 312, "L40S": 362, "L4": 121,
    "TPU v4": 275, "TPU v5 lite": 197, "TPU v5p": 459, "TPU v5": 459, "TPU v6 lite": 918,
}  # fmt: skip
COMPILED_BYTES = 2**31


def default_precision(training: bool) -> Precision:
    """bfloat16 where the hardware multiplies in it. Inference on a CPU gains too little to give up float32."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        native = training and "avx512_bf16" in _cpu_features()
    else:
        capability = str(getattr(device, "compute_capability", ""))
        native = device.platform == "tpu" or (capability[:1].isdigit() and float(capability) >= 8)
    return "bfloat16" if native else "float32"


def peak_flops() -> float | None:
    """Of all devices together, or None for a kind that is not known. A CPU's is NumPy's best float32 rate."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        peaks = (peak for name, peak in PEAK_TFLOPS.items() if re.search(rf"{name}\b", device.device_kind))
        return next((peak * 1e12 * jax.device_count() for peak in peaks), None)
    matrix, times = np.ones((768, 768), np.float32), [time.perf_counter()]
    for _ in range(4):
        np.matmul(matrix, matrix)
        times.append(time.perf_counter())
    return 2 * len(matrix) ** 3 / np.diff(times).min() * jax.process_count()


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has set one up."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        # Hosts that share a home folder may not have the same instructions.
        folder = user_cache() / f"compiled-{zlib.crc32(_cpu_features().encode()):08x}"
        with contextlib.suppress(OSError):  # a home that cannot be written only costs time
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", COMPILED_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _cpu_features() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^(flags|Features)\s*:.*", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[0] if found else ""


def keep_freed_memory() -> None:
    """Tells glibc to keep freed memory, for the rest of the process.

    XLA's CPU backend allocates a step's buffers anew each step. By default glibc hands blocks of that size back to the
    kernel, which then zeroes every page again.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for setting, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(setting, value)
