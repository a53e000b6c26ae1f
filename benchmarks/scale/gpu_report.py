"""Checks and times tfm on this machine's GPU, with no network and no data, and writes one JSON file part by part.

The parts that only have to work run at the same time. Then the timed ones each run alone.
"""

import argparse
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import texts
from benchmarks.scale.kills import last_saved
from benchmarks.speed import on_gpu
from benchmarks.speed.compare import compare
from tfm.config import flag
from tfm.runtime.absent import CARDS
from tfm.training.reporting import read_metrics

STEPS, PIECES, BATCH = (60, 400, 512) if on_gpu.TOY else (600, 30_522, 32_768)
RECIPE = {
    "preset": "base",
    "steps": STEPS,
    "warmup_steps": STEPS // 3,
    "learning_rate": 1e-2 if on_gpu.TOY else 3e-4,
    "log_every": STEPS // 12,
    "checkpoint_every": STEPS // 3,
    "valid_size": 64,
} | on_gpu.SIZES
MACHINE = """
import json, jax
device = jax.devices()[0]
print(json.dumps({"platform": device.platform, "kind": device.device_kind, "jax": jax.__version__}))
"""


def python(*arguments: object, stdin: str = "", **environment: str) -> subprocess.CompletedProcess:
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} ended with {done.returncode}:\n{(done.stdout + done.stderr)[-3000:]}")
    return done


def flags(options: dict) -> list[str]:
    return [text for name, value in options.items() for text in (flag(name), str(value))]


def machine() -> dict:
    found = json.loads(python("-c", MACHINE).stdout)
    return found | {"passed": on_gpu.TOY or found["platform"] == "gpu"}


def accelerator_tests() -> dict:
    workers = ["--numprocesses", max(1, min(8, os.cpu_count() // 2))] if importlib.util.find_spec("xdist") else []
    only = ["--collect-only"] if on_gpu.TOY else workers  # they fail without an accelerator
    done = python("-m", "pytest", "-q", "-m", "accelerator", "tests/accelerator", *only, TFM_TEST_ACCELERATOR="1")
    return {"summary": done.stdout.strip().splitlines()[-1], "passed": True}


def killed_and_resumed(command: list, out: Path) -> dict:
    """Trains until there is a checkpoint, is killed, and goes on with the same command."""
    command = ["-m", "tfm", *map(str, command), "--out", str(out)]
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not last_saved(out):
            time.sleep(0.02)
        process.kill()
    said = python(*command).stderr
    records = read_metrics(out / "metrics.jsonl")
    logged = [record for record in records if "loss" in record]
    resumed, peak = re.search(r"resumed from step (\d+)", said), re.search(r"peak memory: ([\d.]+) GB", said)
    each_once = [record["step"] for record in logged] == list(range(STEPS // 12, STEPS + 1, STEPS // 12))
    return {
        "log": [
            line for line in said.splitlines() if re.match(r"attention|norm|memory|warning|global|\d+ device", line)
        ],
        "resumed_from": resumed and int(resumed[1]),
        "losses": [logged[0]["loss"], logged[-1]["loss"]],
        "validation": records[-1],
        "peak_gb": peak and float(peak[1]),
        "passed": bool(resumed) and each_once and logged[-1]["loss"] < logged[0]["loss"],
    }


def translator(scratch: Path) -> dict:
    pairs, out = texts.write_pairs(scratch, 20_000, 100), scratch / "translator"
    options = RECIPE | {"vocab_size": 480, "batch_tokens": BATCH // 2}
    found = killed_and_resumed(["train", "--pairs", pairs, *flags(options)], out)
    written = python("-m", "tfm", "translate", out, stdin="a b c d e f g h\nba bb bc a a b c d\n").stdout.splitlines()
    return found | {"translations": written, "passed": found["passed"] and len(written) == 2}


def bert_command(scratch: Path) -> list:
    text = scratch / "text"
    return [
        "pretrain",
        "bert",
        "--text",
        text / "text.txt",
        "--tokenizer",
        text,
        *flags(RECIPE | {"batch_tokens": BATCH}),
    ]


def bert(scratch: Path) -> dict:
    out = scratch / "bert"
    found = killed_and_resumed(bert_command(scratch), out)
    guesses = python("-m", "tfm", "fill-mask", out, stdin="w3 w1 [MASK] w7 w0 w2 w5 w9.\n").stdout
    return found | {"guesses": guesses, "passed": found["passed"] and "w0" in guesses}  # the commonest word


def plan(scratch: Path, kind: str) -> dict:
    """That of the BERT above, as it would be made before renting this GPU."""
    card = next((name for name in CARDS if name in kind.lower()), None)
    on = ["--on", f"{card}:1"] if card else []
    done = python("-m", "tfm", *bert_command(scratch), "--out", scratch / "plan", "--dry-run", *on)
    return json.loads(done.stdout) | {"passed": True}


def plan_against_peak(parts: dict) -> dict:
    planned, peak = parts["plan"]["state_gb"] + parts["plan"]["working_gb"], parts["bert"]["peak_gb"]
    if on_gpu.TOY:  # a CPU does not tell its peak
        return {"planned_gb": planned, "passed": True}
    return {"planned_gb": planned, "peak_gb": peak, "passed": abs(planned / peak - 1) < 0.1}


def timed(job: str, scratch: Path) -> dict:
    (scratch / job).mkdir()
    return compare(job, scratch, scratch / job, rounds=5) | {"passed": True}


class Report:
    def __init__(self, path: Path) -> None:
        self.path, self.parts, self._lock = path, {}, threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)

    def add(self, name: str, measure) -> None:
        """A part that fails is recorded, and the others go on."""
        started = time.monotonic()
        try:
            part = measure()
        except (Exception, SystemExit) as error:
            part = {"passed": False, "error": f"{type(error).__name__}: {error}"}
        with self._lock:
            self.parts[name] = part | {"seconds": round(time.monotonic() - started, 1)}
            self.path.write_text(json.dumps(self.parts, indent=2) + "\n")
            print(
                f"{name}: {'passed' if part['passed'] else 'FAILED'} in {self.parts[name]['seconds']:.0f} s", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("runs/gpu-report.json"))
    parser.add_argument("--no-peers", action="store_true", help="leave out the timed parts, which need PyTorch")
    arguments = parser.parse_args()
    report = Report(arguments.report)
    # Several processes share one GPU, and compile into a cache of their own.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    report.add("machine", machine)
    if not report.parts["machine"]["passed"]:
        sys.exit(f"JAX has found no GPU; see {report.path}")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["XDG_CACHE_HOME"] = folder
        texts.write_documents(scratch / "text", 40 if on_gpu.TOY else 400, PIECES)
        with ThreadPoolExecutor() as together:
            together.submit(report.add, "tests", accelerator_tests)
            together.submit(report.add, "translator", partial(translator, scratch))
            together.submit(report.add, "bert", partial(bert, scratch))
            together.submit(report.add, "plan", partial(plan, scratch, report.parts["machine"]["kind"]))
        report.add("memory", partial(plan_against_peak, report.parts))
        for job in () if arguments.no_peers else ("train_bert_base", "train_transformer_base"):
            report.add(job, partial(timed, job, scratch))
    print(f"wrote {report.path}")
    sys.exit(not all(part["passed"] for part in report.parts.values()))


if __name__ == "__main__":
    main()
