"""Times each job against its peers, taking turns, and reports the ratio to the fastest peer.

Every side has a process of its own, so that it has its own allocator settings and peak memory. One runs at a time.

A job is a module with `peers()`, the names of the other sides, and `make(side, data, scratch)`, which gives a `Turn`.
It may have `agreement(ours, theirs)`, and `ASIDE`: further contests by name, each one of our sides and its peers.
With `START_TOGETHER` its sides compile at the same time, which suits a host with cores to spare.
With `ON_EXPORTS` our sides leave the process as it is, as the `tfm` command does for an export.
"""

import argparse
import contextlib
import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.sides import OURS, PEER_ENVIRONMENT, cpu_name

JOBS = ["train_translation", "train_bert", "translate", "embed"]


def serve(job: str, side: str, data: Path, scratch: Path) -> None:
    """Warms up, then times one turn for each line of input."""
    started = time.perf_counter()
    module = importlib.import_module(f"benchmarks.speed.{job}")
    if side.startswith(OURS) and not getattr(module, "ON_EXPORTS", False):
        importlib.import_module("tfm.runtime.allocator").keep_freed_memory()  # as the `tfm` command does
        importlib.import_module("tfm.runtime.process").use_each_core()
    turn = module.make(side, data, scratch)
    made = time.perf_counter()
    turn.run()
    facts = {"setup_seconds": made - started, "first_turn_seconds": time.perf_counter() - made} | turn.facts
    if turn.outputs:
        outputs = turn.outputs()
        np.save(scratch / f"{side}.npy", outputs)
        facts |= turn.scores(outputs) if turn.scores else {}
    print(json.dumps(facts), flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        speed = turn.run() / (time.perf_counter() - started)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps({"speed": speed, "peak_megabytes": peak}), flush=True)


class Side:
    def __init__(self, job: str, name: str, data: Path, scratch: Path, wait: bool) -> None:
        print(f"{job}: starting {name}", file=sys.stderr)
        command = [sys.executable, "-m", "benchmarks.speed.compare", job, "--data", data, "--serve", name, scratch]
        # An empty compilation cache, so that the first turn shows what compiling costs.
        own = (
            {"JAX_COMPILATION_CACHE_DIR": tempfile.mkdtemp(dir=scratch)} if name.startswith(OURS) else PEER_ENVIRONMENT
        )
        self.process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=os.environ | own)
        self.name, self.speeds, self.facts = name, [], {}
        if wait:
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

    @property
    def speed(self) -> float:
        return statistics.median(self.speeds)

    def ratios(self, other: "Side") -> list[float]:
        return [a / b for a, b in zip(self.speeds, other.speeds, strict=True)]


def compare(name: str, data: Path, scratch: Path, rounds: int) -> dict:
    job = importlib.import_module(f"benchmarks.speed.{name}")
    main, aside = (OURS, job.peers()), getattr(job, "ASIDE", {})
    names = dict.fromkeys(side for ours, peers in (main, *aside.values()) for side in (ours, *peers))
    together = getattr(job, "START_TOGETHER", False)
    sides = {side: Side(name, side, data, scratch, wait=not together) for side in names}
    if together:
        for side in sides.values():
            side.read()
    for _ in range(rounds):
        for side in sides.values():
            side.take_turn()
    for side in sides.values():
        side.process.communicate()

    def contest(our_name: str, peers: list[str]) -> dict:
        ours, best = sides[our_name], max((sides[peer] for peer in peers), key=lambda side: side.speed)
        ratios, peak = ours.ratios(best), ours.facts["peak_megabytes"]
        found = {"ratio": statistics.median(ratios), "spread": [min(ratios), max(ratios)], "best_peer": best.name}
        if hasattr(job, "agreement"):
            found |= job.agreement(*(np.load(scratch / f"{side.name}.npy") for side in (ours, best)))
        return found | {"peak_megabytes": peak, "memory_ratio": peak / best.facts["peak_megabytes"]}

    flops, peak = sides[OURS].facts.get("flops_per_token"), sides[OURS].facts.get("peak_flops")
    share = peak and sides[OURS].speed * flops / peak
    if share and share > 1:  # a CPU was busy while its peak was measured
        peak = share = None
    return {
        **contest(*main),
        "matrix_product_gflops": peak and peak / 1e9,
        "matrix_product_share": share,
        "cpu": cpu_name(),
        **{title: contest(*pair) for title, pair in aside.items()},
        "sides": {side.name: {"tokens_per_second": side.speed, **side.facts} for side in sides.values()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS, help=f"these by default: {', '.join(JOBS)}")
    parser.add_argument(
        "--data", type=Path, default=Path("data"), help="the folder of data sets that docs/results.md names"
    )
    parser.add_argument("--report", type=Path, default=Path("runs/bench.json"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder for prepared data and models, to use again")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.jobs[0], arguments.serve[0], arguments.data, Path(arguments.serve[1]))
        return
    arguments.report.parent.mkdir(parents=True, exist_ok=True)
    report = {}
    with contextlib.nullcontext(arguments.keep) if arguments.keep else tempfile.TemporaryDirectory() as folder:
        for job in arguments.jobs:
            (scratch := Path(folder, job)).mkdir(parents=True, exist_ok=True)
            report[job] = compare(job, arguments.data, scratch, arguments.rounds)
            arguments.report.write_text(json.dumps(report, indent=2) + "\n")
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
