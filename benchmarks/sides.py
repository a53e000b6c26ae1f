"""What the sides of any comparison share. It imports no JAX, which would count in a peer's memory."""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
OURS = "tfm"
# Without these, glibc returns a peer's large buffers to the kernel at every step. tfm sets the like for itself.
PEER_ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_TOP_PAD_": "268435456",
}


class Turn(NamedTuple):
    """What a job of `speed/compare.py` gives for each side."""

    run: Callable[[], int]  # returns the real tokens that it went through
    facts: Mapping[str, Any] = {}  # for the report. Ours may have `flops_per_token` and `peak_flops`
    outputs: Callable[[], Any] | None = None  # for the job's `agreement`
    scores: Callable[[Any], Mapping[str, float]] | None = None  # of the outputs, for the report


class Process(NamedTuple):
    seconds: float
    megabytes: float  # at its peak, on Linux
    output: bytes


def measured(*arguments: object, **variables: object) -> Process:
    """A Python process, with these variables in its environment. It keeps bytecode, as an ordinary install does."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | {name: str(x) for name, x in variables.items()}
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, env=environment)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return Process(time.perf_counter() - started, usage.ru_maxrss / 2**10, output)


def fastest(settings: Iterable[dict], make: Callable[..., Callable[[], object]]) -> dict:
    """The settings under which `make(**settings)()` takes the least time, in the better of two tries."""

    def seconds(setting: dict) -> float:
        run, times = make(**setting), [time.perf_counter()]
        for _ in range(2):
            run()
            times.append(time.perf_counter())
        return min(times[1] - times[0], times[2] - times[1])

    return min(settings, key=seconds)


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.processor()}, {os.cpu_count()} cores"
