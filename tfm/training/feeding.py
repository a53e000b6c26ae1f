"""How many processes make a run's batches, and whether they keep up with its devices."""

import time
from collections.abc import Iterator

import jax

from tfm.data.datasets.batches import Batch
from tfm.runtime.console import counted, warn
from tfm.runtime.target import Target
from tfm.runtime.workers import usable_cores
from tfm.training.config import TrainingConfig

LARGE_BATCH = 16_384  # tokens
WATCHED_SECONDS = 30  # so long that one slow read does not count
MORE_CORES = "ask for more cores, as with Slurm's --cpus-per-task"


def count_workers(config: TrainingConfig, target: Target) -> int:
    """A thread keeps up with a CPU, and with small batches. For more, it would hold up the loop."""
    if config.workers is not None:
        return config.workers
    if target.platform == "cpu" or config.batch_tokens < LARGE_BATCH:
        return 0
    return min(usable_cores() // 2, 1 + jax.local_device_count())


def watched(batches: Iterator[Batch], workers: int, target: Target) -> Iterator[Batch]:
    """The same batches, with one warning if the devices are starved of them."""
    cores, devices = usable_cores(), jax.local_device_count()
    if cores > devices:
        remedy = "give more --workers" if workers < cores // 2 else MORE_CORES
        yield from _until_late(batches, remedy)
    elif target.platform != "cpu":  # where a core that makes a batch is not idle
        fed = counted(devices, target.platform.upper())
        warn(f"this process has {counted(cores, 'core')} to feed {fed}, so it may starve them; {MORE_CORES}")
    yield from batches


def _until_late(batches: Iterator[Batch], remedy: str) -> Iterator[Batch]:
    """Batches are made ahead, so the loop hardly waits for one unless they come more slowly than the steps."""
    yield next(batches)  # which waits for the workers to start
    while True:
        started, waited = time.monotonic(), 0.0
        while (asked := time.monotonic()) - started < WATCHED_SECONDS:
            batch = next(batches)
            waited += time.monotonic() - asked
            yield batch
        if waited > (asked - started) / 2:
            warn(
                f"the run is starved: it waited for batches in {waited:.0f} of {asked - started:.0f} seconds; {remedy}"
            )
            return
