"""Several processes, each with its own devices: joining them, and the few things that they must agree on."""

import contextlib
import glob
import importlib.util
import itertools
import os
import pickle
import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from tfm.config import Config, option
from tfm.errors import UserError, first_line
from tfm.runtime.target import ROWS, Target

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class ClusterConfig(Config):
    coordinator: str | None = option(None, "HOST:PORT at which process 0 listens. Not needed on Slurm or a TPU pod.")
    processes: int | None = option(None, "How many there are. With 1, each runs alone, even under Slurm.", least=1)
    process_id: int | None = option(None, "This one's number, from 0.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        given = (self.coordinator, self.processes, self.process_id)
        if self.processes == 1 or given == (None, None, None):
            return
        if self.coordinator is None or self.processes is None or self.process_id is None:
            raise UserError("--coordinator, --processes and --process-id go together; give all three")
        if not self.coordinator.rpartition(":")[2].isdecimal() or ":" not in self.coordinator:
            raise UserError(f"--coordinator must be HOST:PORT, not {self.coordinator!r}")
        if self.process_id >= self.processes:
            raise UserError(f"--process-id must be below --processes {self.processes}, not {self.process_id}")


def join(config: ClusterConfig) -> None:
    """Has to come before JAX first touches a device."""
    arguments = joining_arguments(config)
    if arguments is None or jax.distributed.is_initialized():
        return
    # JAX's own service would swallow SIGTERM. The loop handles it, on one host as on many.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**arguments, shutdown_timeout_seconds=60)
    except (RuntimeError, ValueError) as error:
        # A TPU that is no part of a pod, as in a hosted notebook, has nobody to join.
        if arguments or jax.process_count() > 1:
            raise UserError(f"cannot join the other processes: {first_line(error)}") from None


def joining_arguments(config: ClusterConfig) -> dict[str, Any] | None:
    """For `jax.distributed.initialize`, or None if this process is alone."""
    if config.processes == 1:
        return None
    if config.coordinator:
        return {
            "coordinator_address": config.coordinator,
            "num_processes": config.processes,
            "process_id": config.process_id,
            "cluster_detection_method": "deactivate",
            "coordinator_bind_address": config.coordinator if config.coordinator.startswith("127.") else None,
        }
    tasks = int(os.environ.get("SLURM_NTASKS", 1))
    if "SLURM_STEP_NODELIST" in os.environ and min(tasks, int(os.environ.get("SLURM_STEP_NUM_TASKS", tasks))) > 1:
        # JAX would give each task one GPU, by its number on the node. An empty list leaves it all that it sees.
        alone_on_node = tasks == int(os.environ.get("SLURM_STEP_NUM_NODES", 0))
        sees_one = os.environ.get("CUDA_VISIBLE_DEVICES", ",").count(",") == 0
        return {"cluster_detection_method": "slurm", "local_device_ids": [] if alone_on_node or sees_one else None}
    on_a_tpu = importlib.util.find_spec("libtpu") and glob.glob("/dev/accel[0-9]*") + glob.glob("/dev/vfio/[0-9]*")
    # A hosted notebook names its one host, and JAX would wait there for a coordinator.
    one_host = "," not in os.environ.get("TPU_WORKER_HOSTNAMES", ",") and "MEGASCALE_NUM_SLICES" not in os.environ
    return {} if on_a_tpu and not one_host else None


def is_leader() -> bool:
    """The process that prepares data, and writes to the run folder."""
    return jax.process_index() == 0


def gather(value: T) -> list[T]:
    """Each process's value, once all have given theirs."""
    if jax.process_count() == 1:
        return [value]
    data = pickle.dumps(value)
    longest = int(multihost_utils.process_allgather(np.int32(len(data))).max())
    capacity = 2 ** longest.bit_length()  # each size is a program to compile
    rows = multihost_utils.process_allgather(np.frombuffer(data.ljust(capacity), np.uint8))
    return [pickle.loads(row.tobytes()) for row in rows]


def own_share(items: Sequence[T]) -> Sequence[T]:
    own, count = jax.process_index(), jax.process_count()
    return items[own * len(items) // count : (own + 1) * len(items) // count]


def shared(work: Callable[[Sequence[T]], list[Any]], items: Sequence[T]) -> list[Any]:
    """`work(items)`, which gives a list, with each process doing its share."""
    return [result for results in gather(together(lambda: work(own_share(items)))) for result in results]


def count_hosts() -> int:
    """The machines that the processes are on; or 1, unless each has as many consecutive processes."""
    groups = [len(list(processes)) for _, processes in itertools.groupby(gather(socket.gethostname()))]
    return len(groups) if len(set(groups)) == 1 else 1


@contextlib.contextmanager
def in_step() -> Iterator[None]:
    """Every process waits for all at the end of the block. A mistake that stops one stops all, with its message."""
    try:
        yield
    except Exception as error:  # a user's callback may raise anything
        gather(str(error) or type(error).__name__)
        raise
    for number, fault in enumerate(gather("")):
        if fault:
            raise UserError(f"process {number} stopped: {fault}")


def together(action: Callable[[], T]) -> T:
    with in_step():
        return action()


class Agreement:
    """The largest of each number that the processes propose, read one step late so that no device waits for it."""

    def __init__(self, *first: int) -> None:
        mesh = Target.everywhere().mesh
        self._by_device, self._pending = NamedSharding(mesh, PartitionSpec(ROWS)), np.array(first)
        self._largest = jax.jit(lambda x: x.max(axis=0), out_shardings=NamedSharding(mesh, PartitionSpec()))

    def exchange(self, *proposed: int) -> list[int]:
        if jax.process_count() == 1:
            return list(proposed)
        local = np.tile(np.array(proposed, np.int32), (jax.local_device_count(), 1))
        agreed, self._pending = (
            self._pending,
            self._largest(jax.make_array_from_process_local_data(self._by_device, local)),
        )
        return np.asarray(agreed).tolist()
