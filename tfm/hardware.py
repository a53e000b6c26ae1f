"""Choices that follow the machine."""

import ctypes
import platform
from pathlib import Path
from typing import Literal

import jax

Precision = Literal["float32", "bfloat16"]


def default_precision(training: bool) -> Precision:
    """bfloat16 where the hardware multiplies in it. Inference on a CPU gains too little to give up float32."""
    device = jax.devices()[0]
    if device.platform == "cpu":
        cpu = Path("/proc/cpuinfo")
        native = training and cpu.exists() and "avx512_bf16" in cpu.read_text()
    else:
        capability = str(getattr(device, "compute_capability", ""))
        native = device.platform == "tpu" or (capability[:1].isdigit() and float(capability) >= 8)
    return "bfloat16" if native else "float32"


def keep_freed_memory() -> None:
    """Tells glibc to keep freed memory, for the rest of the process.

    XLA's CPU backend allocates a step's buffers anew each step. By default glibc hands blocks of that size back to the
    kernel, which then zeroes every page again.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for setting, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(setting, value)
