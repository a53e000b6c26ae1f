"""Times each job against its peers, taking turns, and reports the ratio to the fastest peer.

Every side has a process of its own, so that it has its own allocator settings and peak memory. One runs at a time.
"""

import argparse
import importlib
import json
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS = ["train_translation", "train_bert"]
OURS = "tfm"
# Without these, glibc returns PyTorch's large buffers to the kernel at every step. tfm sets the like for itself.
PEER_ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_TOP_PAD_": "268435456",
}


def serve(job: str, side: str, data: Path, scratch: Path) -> None:
    """Warms up, then times one turn for each line of input. A turn returns the real tokens that it went through."""
    started = time.perf_counter()
    if side == OURS:
        importlib.import_module("tfm.hardware").keep_freed_memory()
    turn = importlib.import_module(f"benchmarks.{job}").make(side, data, scratch)
    turn()
    print(json.dumps({"start_seconds": time.perf_counter() - started}), flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        speed = turn() / (time.perf_counter() - started)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        facts = {"speed": speed, "peak_megabytes": peak}
        if per_token := getattr(turn, "utilisation_per_token", None):
            facts["utilisation"] = 100 * speed * per_token
        print(json.dumps(facts), flush=True)


class Side:
    def __init__(self, job: str, name: str, data: Path, scratch: str) -> None:
        print(f"{job}: starting {name}", file=sys.stderr)
        command = [sys.executable, "-m", "benchmarks.compare", job, "--data", str(data), "--serve", name, scratch]
        environment = os.environ | ({} if name == OURS else PEER_ENVIRONMENT)
        self.process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=environment)
        self.name, self.speeds, self.facts = name, [], {}
        self.read()

    def read(self) -> None:
        line = self.process.stdout.readline()
        if not line:
            sys.exit(f"{self.name} failed")
        self.facts |= json.loads(line)

    def take_turn(self) -> None:
        time.sleep(0.5)  # the last side's threads spin for a while before they sleep
        print(file=self.process.stdin, flush=True)
        self.read()
        self.speeds.append(self.facts.pop("speed"))


def compare(job: str, data: Path, rounds: int) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        names = [OURS, *importlib.import_module(f"benchmarks.{job}").peers()]
        ours, *peers = sides = [Side(job, name, data, scratch) for name in names]
        for _ in range(rounds):
            for side in sides:
                side.take_turn()
        for side in sides:
            side.process.communicate()
    best = max(peers, key=lambda side: statistics.median(side.speeds))
    ratios = [a / b for a, b in zip(ours.speeds, best.speeds, strict=True)]
    return {
        "ratio": statistics.median(ratios),
        "spread": [min(ratios), max(ratios)],
        "best_peer": best.name,
        "cpu": cpu_name(),
        "sides": {side.name: {"tokens_per_second": statistics.median(side.speeds), **side.facts} for side in sides},
    }


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.processor()}, {os.cpu_count()} cores"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS, help=f"any of {', '.join(JOBS)}; all by default")
    parser.add_argument(
        "--data", type=Path, default=Path("data"), help="the folder of data sets that docs/results.md names"
    )
    parser.add_argument("--report", type=Path, default=Path("runs/bench.json"))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.jobs[0], arguments.serve[0], arguments.data, Path(arguments.serve[1]))
        return
    report = json.dumps({job: compare(job, arguments.data, arguments.rounds) for job in arguments.jobs}, indent=2)
    arguments.report.parent.mkdir(parents=True, exist_ok=True)
    arguments.report.write_text(report + "\n")
    print(report)


if __name__ == "__main__":
    main()
