"""How fast text is prepared and loaded, and how memory grows with the corpus.

The large corpus is ten copies of the small one, each with its alphabet shifted, so that its words are new too.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import statistics
import string
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from benchmarks.sides import cpu_name
from tfm.data.datasets.batches import training_batches
from tfm.data.readers.documents import Documents
from tfm.flags import command_for
from tfm.running import job_of

BATCH_TOKENS, ROUNDS, PIECES = 32_768, 3, 8000
PRETRAIN = ["pretrain", "bert", "--vocab-size", str(PIECES)]


def write_corpus(documents: Documents, copies: int, path: Path) -> None:
    letters = string.ascii_lowercase
    with path.open("w", encoding="utf-8") as file:
        for copy in range(copies):
            shifted = str.maketrans(letters, letters[copy:] + letters[:copy])
            for _, paragraphs in itertools.groupby(documents, key=lambda numbered: numbered[0]):
                file.write("\n".join(text for _, text in paragraphs).translate(shifted) + "\n\n")


def prepare(text: Path, out: Path) -> dict:
    return {"megabytes": text.stat().st_size / 1e6} | measured([*PRETRAIN, "--prepare-only", "--text", text], out)


def measured(arguments: list, out: Path) -> dict:
    """Memory is that of all processes, without the pages of mapped files, which the kernel can drop at any time."""
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "tfm", *arguments, "--out", out]
    process = psutil.Popen(command)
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


def load(text: Path, out: Path, workers: int) -> float:
    """The speed of BERT's loader."""
    flags = {"text": text, "out": out, "vocab_size": PIECES, "mask_rate": 0.15}
    rows = job_of(command_for("masked_lm", flags)).task.train
    return loader_speed(rows, workers=workers)


def load_in_a_new_process(text: Path, out: Path, workers: int) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(load, text, out, workers).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    arguments = parser.parse_args()
    report = {"cpu": cpu_name()}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for size, copies in (("small", 1), ("large", 10)):
            text = folder / f"{size}.txt"
            write_corpus(Documents(arguments.data / "simplewiki/wiki_*"), copies, text)
            report[size] = prepare(text, folder / size)
        sides = {f"{workers} workers": workers for workers in range(3)}
        turns = [
            {side: load_in_a_new_process(text, folder / "large", workers) for side, workers in sides.items()}
            for _ in range(ROUNDS)
        ]
        speeds = {side: statistics.median(turn[side] for turn in turns) for side in sides}
        files = {"source": arguments.data / "multi30k/train.en", "target": arguments.data / "multi30k/train.de"}
        translation = loader_speed(job_of(command_for("translate", files | {"out": folder / "translation"})).task.train)
    report["loader_tokens_per_second"] = speeds | {"translation": translation}
    report["ratios"] = {
        "memory, large to small": report["large"]["anonymous_mb"] / report["small"]["anonymous_mb"],
        "two workers to one": speeds["2 workers"] / speeds["1 workers"],
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
