"""Times whole commands of this checkout against those of another, such as one that `git worktree add` has made.

The two take turns, and change places at each turn. Each first runs a job once off the clock, which fills its own
compilation cache and writes its bytecode. A ratio is this checkout's time over the other's, so above 1 is slower.
The jobs are short, so start-up and preparation weigh more than in a real run. `compare.py` times the steps alone.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.sides import cpu_name

HERE = Path(__file__).parents[2]
JOBS = ["train_translation", "train_bert", "translate", "embed", "start_up"]
OUTPUTS = {"train": "run", "pretrain": "run", "embed": "vectors.npy"}
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
SMALL = ["--layers", 1, "--width", 64, "--ffn-width", 128, "--vocab-size", 1000, "--max-length", 64]
FEW_STEPS = ["--steps", 10, "--batch-tokens", 512, "--valid-size", 4, "--no-head-start"]
SENTENCES = 20  # in a document for BERT


def commands(data: Path, run: Path | None, scratch: Path) -> dict[str, list]:
    """The arguments of `tfm` for each job, less the `--out` of those that write."""

    def first_lines(file: str, count: int) -> list[bytes]:
        return (data / "multi30k" / file).read_bytes().splitlines(keepends=True)[:count]

    def written(name: str, lines: list[bytes]) -> Path:
        (scratch / name).write_bytes(b"".join(lines))
        return scratch / name

    english = first_lines("train.en", 1000)
    source, target = written("source", english), written("target", first_lines("train.de", len(english)))
    documents = written("documents", [line + b"\n" * (n % SENTENCES == 0) for n, line in enumerate(english, 1)])
    lines = written("lines", first_lines("val.en", 200))
    return {
        "train_translation": ["train", "--source", source, "--target", target, *SMALL, *FEW_STEPS],
        "train_bert": ["pretrain", "bert", "--text", documents, *SMALL, *FEW_STEPS],
        "translate": ["translate", run, "--input", lines],
        "embed": ["embed", EMBEDDER, "--input", lines],
        "start_up": ["translate", run, "--input", written("line", english[:1])],
    }


class Checkout:
    def __init__(self, folder: Path, compiled: Path) -> None:
        self.folder = folder
        self.environment = os.environ | {
            "PYTHONPATH": str(folder),
            "PYTHONDONTWRITEBYTECODE": "",
            "JAX_COMPILATION_CACHE_DIR": str(compiled),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.2",  # as the command sets for its own cache
        }

    def seconds(self, arguments: list, offline: bool = True) -> float:
        """The time of one command. It writes in a new folder, so that no run resumes or finds its data ready."""
        command = [sys.executable, "-m", "tfm", *map(str, arguments)]
        environment = self.environment | ({"HF_HUB_OFFLINE": "1"} if offline else {})
        with tempfile.TemporaryDirectory() as folder:
            if name := OUTPUTS.get(arguments[0]):
                command += ["--out", f"{folder}/{name}"]
            started = time.perf_counter()
            done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
            seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed in {self.folder}:\n{done.stderr}")
        return seconds


def compare(this: Checkout, other: Checkout, arguments: list, turns: int) -> dict:
    times: dict[Checkout, list[float]] = {this: [], other: []}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda checkout: checkout.seconds(arguments, offline=False), times))
    for turn in range(turns):
        for checkout in (other, this) if turn % 2 else (this, other):
            times[checkout].append(checkout.seconds(arguments))
    ratios = [ours / theirs for ours, theirs in zip(times[this], times[other], strict=True)]
    return {
        "ratio": round(statistics.median(ratios), 3),
        "range": [round(min(ratios), 3), round(max(ratios), 3)],
        "seconds": round(statistics.median(times[this]), 2),
        "other_seconds": round(statistics.median(times[other]), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the folder of the other checkout")
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--run", type=Path, help="a translator from English that both checkouts can open")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--turns", type=int, default=9)
    arguments = parser.parse_args()
    if not (arguments.other / "tfm/__main__.py").exists():
        parser.error(f"{arguments.other} is not a checkout of tfm")
    if not arguments.run and {"translate", "start_up"} & set(arguments.jobs):
        parser.error("the jobs translate and start_up need --run")
    if arguments.turns < 1:
        parser.error("--turns must be at least 1")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        jobs = commands(arguments.data.resolve(), arguments.run and arguments.run.resolve(), scratch)
        this = Checkout(HERE, scratch / "compiled-this")
        other = Checkout(arguments.other.resolve(), scratch / "compiled-other")
        for job in arguments.jobs:
            found = compare(this, other, jobs[job], arguments.turns)
            print(json.dumps({"job": job, **found, "cpu": cpu_name()}), flush=True)


if __name__ == "__main__":
    main()
