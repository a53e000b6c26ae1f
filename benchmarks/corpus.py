"""How fast text is prepared and loaded, beside an earlier commit, and how memory grows with the corpus.

The large corpus is ten copies of the small one, each with its alphabet shifted, so that its words are new too.
"""

import argparse
import contextlib
import io
import itertools
import json
import statistics
import string
import subprocess
import sys
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
from tfm.runs.request import Request

from benchmarks.compare import cpu_name
from tfm.data.datasets.batches import training_batches
from tfm.data.readers.documents import Documents
from tfm.data.readers.pairs import AlignedFiles
from tfm.tasks.masked_lm import runs as masked_lm  # noqa: F401
from tfm.tasks.translate import runs as translate

ROOT = Path(__file__).parents[1]
BATCH_TOKENS, ROUNDS = 32_768, 3
PRETRAIN = ["pretrain", "bert", "--vocab-size", "8000"]  # the same in both commits
# It uses only what this file has in both commits.
LOAD = """
import hashlib, itertools, json, sys, jax
from benchmarks.corpus import Documents, Request, loader_speed, masked_lm, training_batches

request = Request(sys.argv[2], options={"vocab_size": 8000, "mask_rate": 0.15})
rows = masked_lm.prepare(Documents(sys.argv[1]), None, request).task.train
first = jax.tree.leaves(list(itertools.islice(training_batches(rows, 256, 1, 0), 20)))
speed = loader_speed(rows, 400, **json.loads(sys.argv[3]))
print(speed, hashlib.sha256(b"".join(x.tobytes() for x in first)).hexdigest())
"""


def write_corpus(documents: Documents, copies: int, path: Path) -> None:
    letters = string.ascii_lowercase
    with path.open("w", encoding="utf-8") as file:
        for copy in range(copies):
            shifted = str.maketrans(letters, letters[copy:] + letters[:copy])
            for _, paragraphs in itertools.groupby(documents, key=lambda numbered: numbered[0]):
                file.write("\n".join(text for _, text in paragraphs).translate(shifted) + "\n\n")


def prepare(text: Path, out: Path, code: Path = ROOT) -> dict:
    return {"megabytes": text.stat().st_size / 1e6} | measured([*PRETRAIN, "--text", text], out, code)


def measured(arguments: list, out: Path, code: Path = ROOT) -> dict:
    """Memory is that of all processes, without the pages of mapped files, which the kernel can drop at any time."""
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "tfm", *arguments, "--out", out, "--prepare-only"]
    process = psutil.Popen(command, cwd=code)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            memories = [each.memory_info() for each in (process, *process.children())]
            peak = max(peak, sum(memory.rss - memory.shared for memory in memories))
        time.sleep(0.25)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": time.perf_counter() - started, "anonymous_mb": peak / 2**20}


def loader_speed(rows, steps: int = 400, workers: int = 0) -> float:
    """Real tokens a second."""
    size = BATCH_TOKENS // rows.row_tokens
    with contextlib.closing(training_batches(rows, size, 1, seed=0, workers=workers)) as batches:
        for _ in itertools.islice(batches, 20):
            pass
        started = time.perf_counter()
        for _ in itertools.islice(batches, steps):
            pass
        return steps * size * rows.tokens / len(rows) / (time.perf_counter() - started)


def load(text: Path, out: Path, code: Path = ROOT, **options: int) -> tuple[float, str]:
    """The loader's speed in a process of its own, and a digest of its first batches."""
    command = [sys.executable, "-c", LOAD, text, out, json.dumps(options)]
    speed, digest = subprocess.run(command, cwd=code, capture_output=True, check=True, text=True).stdout.split()
    return float(speed), digest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--against", default="86d2d36", help="the commit to compare with")
    arguments = parser.parse_args()
    report = {"cpu": cpu_name()}
    with tempfile.TemporaryDirectory() as name:
        folder, earlier = Path(name), Path(name, "code")
        archive = subprocess.run(["git", "archive", arguments.against], cwd=ROOT, capture_output=True, check=True)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(earlier, filter="data")
        for size, copies in (("small", 1), ("large", 10)):
            text = folder / f"{size}.txt"
            write_corpus(Documents(arguments.data / "simplewiki/wiki_*"), copies, text)
            report[size] = prepare(text, folder / size)
        report["earlier"] = prepare(text, folder / "earlier", earlier)
        sides = {
            "earlier": partial(load, text, folder / "earlier", earlier),
            **{f"{count} workers": partial(load, text, folder / "large", workers=count) for count in range(3)},
        }
        turns = [{side: run() for side, run in sides.items()} for _ in range(ROUNDS)]
        speeds = {side: statistics.median(turn[side][0] for turn in turns) for side in sides}
        pairs = AlignedFiles(arguments.data / "multi30k/train.en", arguments.data / "multi30k/train.de")
        translation = loader_speed(translate.prepare(pairs, None, Request(folder / "translation")).task.train)
    report["loader_tokens_per_second"] = speeds | {"translation": translation}
    report["same_batches"] = len({digest for _, digest in turns[0].values()}) == 1
    report["ratios"] = {
        "preparation": report["earlier"]["seconds"] / report["large"]["seconds"],
        "memory, large to small": report["large"]["anonymous_mb"] / report["small"]["anonymous_mb"],
        "loader": speeds["0 workers"] / speeds["earlier"],
        "loader, one worker": speeds["1 workers"] / speeds["earlier"],
        "two workers to one": speeds["2 workers"] / speeds["1 workers"],
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
