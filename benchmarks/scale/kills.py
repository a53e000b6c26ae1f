"""Kills a run with SIGKILL at random moments, and compares where it ends with a run that was left alone.

Each kill aims at one phase, by watching the run folder: preparing data, training, or writing a checkpoint.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import jax
import numpy as np

import tfm

PHASES = ("preparing", "training", "saving")
MODEL = "--width 32 --layers 1 --heads 2 --ffn-width 64 --vocab-size 400 --max-length 48 --valid-size 16"
RECIPE = "--optimizer adamw --learning-rate 0.003 --batch-tokens 384 --dtype float32 --log-every 1 --checkpoint-every 5"


def start(data: list, out: Path, steps: int, devices: int) -> subprocess.Popen:
    command = [sys.executable, "-m", "tfm", "train", *data, "--out", out, "--steps", str(steps)]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen([*command, *MODEL.split(), *RECIPE.split()], env=environment, stderr=subprocess.DEVNULL)


def names(folder: Path) -> set:
    return set(os.listdir(folder)) if folder.exists() else set()


def kill_during(phase: str, process: subprocess.Popen, out: Path, rng: random.Random) -> str:
    """The phase that the kill fell in. Past preparation, the run first gets to take a few steps."""
    began, log, wanted = time.time(), out / "metrics.jsonl", last_saved(out) + rng.randint(4, 13)

    def fresh(path: Path) -> bool:
        try:
            return path.stat().st_mtime > began
        except FileNotFoundError:
            return False

    def saving() -> bool:
        return any(fresh(out / "checkpoints" / name) for name in names(out / "checkpoints") if not name.isdecimal())

    def due() -> bool:
        stores = [out / "cache" / name for name in names(out / "cache") if name[0] != "."]
        if phase == "preparing" and any(fresh(store) and not (store / "manifest.json").exists() for store in stores):
            return True
        return fresh(log) and log.read_text().count("\n") >= wanted and (phase != "saving" or saving())

    while process.poll() is None and not due():
        time.sleep(0.002)
    time.sleep(rng.uniform(0, {"preparing": 0.5, "saving": 0.004}.get(phase, 0.02)))
    if process.poll() is not None:
        raise RuntimeError(f"the run ended with status {process.returncode} before it could be killed")
    process.kill()
    process.wait()
    return "preparing" if not (out / "config.json").exists() else "saving" if saving() else "training"


def last_saved(out: Path) -> int:
    return max((int(name) for name in names(out / "checkpoints") if name.isdecimal()), default=0)


def trial(data: list, scratch: Path, kills: int, steps: int, device_counts: list, seed: int = 0) -> dict:
    rng, out, whole = random.Random(seed), scratch / f"killed-{len(device_counts)}", scratch / "whole"
    phases = ["preparing"] * max(1, kills // 4)
    phases += [PHASES[1 + number % 2] for number in range(1, 1 + kills - len(phases))]
    assert start(data, whole, steps, device_counts[0]).wait() == 0
    hit = Counter(kill_during(phase, start(data, out, steps, rng.choice(device_counts)), out, rng) for phase in phases)
    reached = last_saved(out)
    assert start(data, out, steps, rng.choice(device_counts)).wait() == 0
    weights = [np.concatenate([np.ravel(x) for x in jax.tree.leaves(tfm.load(run).params)]) for run in (whole, out)]
    logged = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return {
        "kills": dict(hit),
        "step_after_the_last_kill": reached,
        "each_step_logged_once": [record["step"] for record in logged if "loss" in record] == list(range(1, steps + 1)),
        "relative_difference": float(np.linalg.norm(weights[0] - weights[1]) / np.linalg.norm(weights[0])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    data = parser.parse_args().data / "multi30k"
    with tempfile.TemporaryDirectory() as scratch:
        for counts in ([2], [2, 1, 3, 4]):
            found = trial(
                ["--source", data / "train.en", "--target", data / "train.de"], Path(scratch), 20, 200, counts
            )
            print(json.dumps({"devices": counts, **found}), flush=True)


if __name__ == "__main__":
    main()
