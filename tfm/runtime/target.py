"""The devices that a program is built for. They are an argument, so that a CPU can build a GPU's program."""

import functools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh

ROWS, HOSTS = "rows", "hosts"  # the axis of a mesh, and the outer one of a mesh with two
GPU_OPTIONS = {
    # XLA would compile and time many Triton kernels for each product, which is slow and does not beat cuBLAS.
    "xla_gpu_enable_triton_gemm": False,
    # It would copy the operands of a layer's products side by side, to multiply them at once.
    "xla_gpu_dot_merger_threshold_mb": 0,
    # Hosts that share the timing of kernels would wait for one that has the program in its cache, and so times none.
    "xla_gpu_shard_autotuning": False,
    # Left to itself, it would merge the exchanges of many layers, whose whole arrays then all wait in memory.
    "xla_gpu_all_gather_combine_threshold_bytes": 2**26,
    "xla_gpu_reduce_scatter_combine_threshold_bytes": 2**23,
}


@dataclass(frozen=True)
class Target:
    platform: str  # cpu, gpu or tpu
    kind: str  # such as "NVIDIA H100 80GB HBM3"
    devices: tuple[Any, ...]  # each process's are consecutive, so that it holds one slice of a batch
    present: bool = True  # or else programs can be compiled for it, and not run
    memory: float = math.inf  # of each device that is not present: the bytes that JAX would take
    hosts: int = 1  # machines, which each have as many consecutive devices
    of_cores: bool = False  # tfm has made the devices of one CPU's cores, so a program need not use them all

    @classmethod
    def everywhere(cls, hosts: int = 1) -> Self:
        """The devices of all processes."""
        devices = sorted(jax.devices(), key=lambda device: device.process_index)
        return cls(devices[0].platform, devices[0].device_kind, tuple(devices), hosts=hosts)

    @classmethod
    def here(cls) -> Self:
        """The devices of this process."""
        devices = jax.local_devices()
        return cls(devices[0].platform, devices[0].device_kind, tuple(devices))

    @property
    def local(self) -> Self:
        """This process's share."""
        return replace(self, devices=tuple(x for x in self.devices if x.process_index == jax.process_index()), hosts=1)

    @property
    def first(self) -> Self:
        """One device alone."""
        return replace(self, devices=self.devices[:1])

    @property
    def count(self) -> int:
        return len(self.devices)

    @property
    def generation(self) -> int:
        """Of an NVIDIA GPU, the major number of its compute capability: 8 is Ampere and 9 Hopper. Otherwise 0."""
        major = str(getattr(self.devices[0], "compute_capability", "")).partition(".")[0]
        return int(major) if major.isdecimal() else 0

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (ROWS,))

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """`jax.jit` for a whole program, with the compiler's options for this target. One in XLA_FLAGS stands."""
        wanted = GPU_OPTIONS if self.platform == "gpu" else {}
        chosen = {name: value for name, value in wanted.items() if name not in os.environ.get("XLA_FLAGS", "")}
        known = {name: value for name, value in chosen.items() if _is_known(name, value)}
        return jax.jit(function, compiler_options=known, **options)


@functools.cache
def _is_known(option: str, value: Any) -> bool:
    """XLA's options come and go, and none of ours changes a result."""
    try:
        jax.jit(lambda x: x, compiler_options={option: value}).lower(0).compile()
    except (RuntimeError, ValueError):
        return False
    return True
