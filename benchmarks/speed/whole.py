"""Whole commands on base-sized models, against plain transformers scripts that do the same (`whole_torch.py`).

The sides take turns. Each has run once before, so its files are in memory and its Python is compiled. The peer runs
with and without the settings that keep glibc's freed memory, and the better counts.
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks.sides import PEER_ENVIRONMENT, cpu_name, measured

BERT, MODERN_BERT = "google-bert/bert-base-uncased", "answerdotai/ModernBERT-base"
OURS, PEER = ("-m", "tfm"), ("-m", "benchmarks.speed.whole_torch")
VALID_ROWS, STEPS = 2, 100
TRAIN = f"import sys, tfm; tfm.train(sys.argv[1], sys.argv[2], steps={STEPS}, valid_size=100, out=sys.argv[3])"
EMBED_TWICE = """
import sys, time, tfm
model, lines = tfm.load(sys.argv[1]), open(sys.argv[2]).read().splitlines()
model.embed(lines)
started = time.perf_counter()
model.embed(lines)
print(time.perf_counter() - started)
"""


def start_up(ours: list, theirs: list, scratch: Path, turns: int) -> dict:
    def seconds(*arguments: object, **variables: object) -> float:
        shutil.rmtree(scratch / "out", ignore_errors=True)
        return measured(*arguments, **variables).seconds

    def turn(cache: Path) -> tuple[float, float, float]:
        peer = min(seconds(*PEER, *theirs), seconds(*PEER, *theirs, **PEER_ENVIRONMENT))
        return peer, *(seconds(*OURS, *ours, JAX_COMPILATION_CACHE_DIR=cache) for _ in ("cold", "warm"))

    seconds(*PEER, *theirs)
    seconds(*OURS, *ours)
    found = [turn(scratch / f"compiled-{number}") for number in range(turns)]
    medians = dict(zip(("peer", "cold", "warm"), map(statistics.median, zip(*found, strict=True)), strict=True))
    return medians | {
        "cold_ratio": statistics.median(cold / peer for peer, cold, _ in found),
        "warm_ratio": statistics.median(warm / peer for peer, _, warm in found),
    }


def fill_mask(data: Path, scratch: Path, turns: int) -> dict:
    file = scratch / "line"
    file.write_text("The capital of France is [MASK].\n")
    return start_up(["fill-mask", BERT, "--input", file], ["fill_mask", BERT, file], scratch, turns)


def pretrain(data: Path, scratch: Path, turns: int) -> dict:
    from tfm.runtime.hardware import default_precision

    text, valid, out = scratch / "text", scratch / "valid", scratch / "out"
    text.write_text("".join(documents(data / "simplewiki/wiki_00.gz")[:60]))
    valid.write_text("".join(documents(data / "simplewiki/wiki_29.gz")[:25]))
    ours = ["pretrain", "bert", "--init", BERT, "--text", text, "--valid-text", valid, "--valid-size", VALID_ROWS]
    theirs = ["pretrain", BERT, text, valid, VALID_ROWS, default_precision(training=True), out]
    return start_up([*ours, "--steps", 1, "--out", out], theirs, scratch, turns)


def long_line(data: Path, scratch: Path, turns: int) -> dict:
    """Memory is of the whole command, with a cold cache. Speed is of a second call in one process."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    text = " ".join("".join(documents(data / "simplewiki/wiki_00.gz")[:60]).split())
    offsets = Tokenizer.from_file(hf_hub_download(MODERN_BERT, "tokenizer.json")).encode(text).offsets
    weights = os.path.getsize(hf_hub_download(MODERN_BERT, "model.safetensors")) / 2**20

    def line_of(tokens: int) -> Path:
        (scratch / "line").write_text(text[: offsets[tokens - 2][1]] + "\n")
        return scratch / "line"

    def megabytes(tokens: int) -> float:
        command = ["embed", MODERN_BERT, "--input", line_of(tokens), "--out", scratch / "vectors.npy"]
        return measured(*OURS, *command, JAX_COMPILATION_CACHE_DIR=scratch / f"compiled-{tokens}").megabytes

    def turn() -> tuple[float, float]:
        arguments = MODERN_BERT, line_of(4000)
        peers = [measured(*PEER, "embed", *arguments, 2, **variables) for variables in ({}, PEER_ENVIRONMENT)]
        return min(float(peer.output) for peer in peers), float(measured("-c", EMBED_TWICE, *arguments).output)

    short, long = megabytes(4000), megabytes(8000)
    peer = measured(*PEER, "embed", MODERN_BERT, line_of(4000), 1).megabytes
    found = [turn() for _ in range(turns)]
    return {
        "seconds": dict(zip(("peer", "tfm"), map(statistics.median, zip(*found, strict=True)), strict=True)),
        "speed_ratio": statistics.median(theirs / ours for theirs, ours in found),
        "megabytes": {"peer": peer, "tfm": short, "tfm at 8,000": long, "weights": weights},
        "memory_ratio": short / peer,
        "growth": (long - weights) / (short - weights),
    }


def in_python(data: Path, scratch: Path, turns: int) -> dict:
    """Not against a peer: `tfm.train` in a fresh Python against the command, each with a cold cache."""
    source, target = data / "multi30k/train.en", data / "multi30k/train.de"
    command = [*OURS, "train", "--source", source, "--target", target, "--steps", STEPS, "--valid-size", 100, "--out"]

    def seconds(*arguments: object) -> float:
        with tempfile.TemporaryDirectory(dir=scratch) as name:
            return measured(*arguments, Path(name, "run"), JAX_COMPILATION_CACHE_DIR=Path(name, "compiled")).seconds

    found = [(seconds(*command), seconds("-c", TRAIN, source, target)) for _ in range(turns)]
    medians = dict(zip(("command", "python"), map(statistics.median, zip(*found, strict=True)), strict=True))
    return medians | {"ratio": statistics.median(python / command for command, python in found)}


def documents(file: Path) -> list[str]:
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        return [document + "</doc>\n" for document in lines.read().split("</doc>\n")]


def main() -> None:
    jobs = {job.__name__: job for job in (fill_mask, pretrain, long_line, in_python)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(jobs), help=f"any of {', '.join(jobs)}; all by default")
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.jobs:
        with tempfile.TemporaryDirectory() as scratch:
            found = jobs[name](arguments.data, Path(scratch), arguments.turns)
        print(json.dumps({"job": name, **found, "cpu": cpu_name()}), flush=True)


if __name__ == "__main__":
    main()
