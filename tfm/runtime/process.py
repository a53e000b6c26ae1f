"""Settings that last for the whole process. Commands and training make them; loading a model does not."""

import contextlib
import functools
import importlib.util
import os
import zlib

import jax

from tfm.runtime.hardware import cpu_features
from tfm.runtime.paths import user_cache
from tfm.runtime.workers import usable_cores

COMPILED_BYTES = 2**31
MOST_CPU_DEVICES = 4


@functools.cache
def use_each_core() -> bool:
    """Makes a CPU device of each core: XLA runs most of a small model's operations on one thread of each device.

    A device that works alone still has all the cores for its large operations. A count that the user has set stands,
    and so does the one device of a machine with many cores, where each device would get too few rows. It has to come
    before JAX first touches a device. Says whether the devices are of its making.
    """
    cores = usable_cores()
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    accelerated = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if chosen or accelerated or cores > MOST_CPU_DEVICES or jax.distributed.is_initialized():
        return False
    try:
        jax.config.update("jax_num_cpu_devices", cores)
    except RuntimeError:  # it came too late
        return False
    return True


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has set one up."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        # Hosts that share a home folder may not have the same instructions.
        folder = user_cache() / f"compiled-{zlib.crc32(cpu_features().encode()):08x}"
        with contextlib.suppress(OSError, KeyError):  # doing without only costs time
            folder.mkdir(parents=True, exist_ok=True)
            folder.stat()  # as JAX does to keep the cache small, which fails if the user has no name
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", COMPILED_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
