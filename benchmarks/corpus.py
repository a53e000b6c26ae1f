"""How preparation grows from a corpus to one ten times its size, and how fast the loader alone is.

The large corpus is ten copies of the small one, each with its alphabet shifted, so that its words are new too.
"""

import argparse
import itertools
import json
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.compare import cpu_name
from tfm.data.datasets.batches import training_batches
from tfm.data.readers.documents import Documents
from tfm.data.readers.pairs import AlignedFiles
from tfm.tasks.jobs import Request
from tfm.tasks.masked_lm import runs as masked_lm
from tfm.tasks.translate import runs as translate

BATCH_TOKENS = 32_768


def write_corpus(documents: Documents, copies: int, path: Path) -> None:
    letters = string.ascii_lowercase
    with path.open("w", encoding="utf-8") as file:
        for copy in range(copies):
            shifted = str.maketrans(letters, letters[copy:] + letters[:copy])
            for _, paragraphs in itertools.groupby(documents, key=lambda numbered: numbered[0]):
                file.write("\n".join(text for _, text in paragraphs).translate(shifted) + "\n\n")


def prepare(text: Path, out: Path) -> dict:
    """Anonymous memory leaves out the pages of memory-mapped files, which the kernel can drop at any time."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "tfm", "pretrain", "bert", "--text", text, "--out", out, "--prepare-only"]
    )
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, "tfm pretrain bert")
    return {
        "megabytes": text.stat().st_size / 1e6,
        "seconds": time.perf_counter() - started,
        "anonymous_mb": peak / 2**20,
    }


def loader_speed(rows, steps: int = 200) -> float:
    """Real tokens a second."""
    size = BATCH_TOKENS // rows.row_tokens
    batches = training_batches(rows, size, 1, seed=0)
    next(batches)
    started = time.perf_counter()
    for _ in itertools.islice(batches, steps):
        pass
    return steps * size * rows.tokens / len(rows) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    data, report = parser.parse_args().data, {"cpu": cpu_name()}
    loaders = report["loader_tokens_per_second"] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, copies in (("small", 1), ("large", 10)):
            text, out = Path(folder, f"{name}.txt"), Path(folder, name)
            write_corpus(Documents(data / "simplewiki/wiki_*"), copies, text)
            report[name] = prepare(text, out)
            loaders[f"bert, {name}"] = loader_speed(masked_lm.prepare(Documents(text), None, Request(out)).task.train)
        report["ratios"] = {name: report["large"][name] / value for name, value in report["small"].items()}
        pairs = AlignedFiles(data / "multi30k/train.en", data / "multi30k/train.de")
        job = translate.prepare(pairs, None, Request(Path(folder, "translation")))
        loaders["translation"] = loader_speed(job.task.train)
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
