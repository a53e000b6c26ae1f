"""MiniLM behind `tfm serve`, for clients that each send one text at a time: against `tfm embed`, and against Infinity.

Only one side runs at a time. Infinity gets each of its CPU engines, our own ONNX graphs, and several sizes of batch.
"""

import argparse
import asyncio
import base64
import csv
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.servers import TFM, Client, Server, started
from benchmarks.sides import PEER_ENVIRONMENT, cpu_name, measured

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CLIENTS, TURNS, LONE = 32, 3, 200
INFINITY_BATCHES = (4, 8, 16)


async def drive(server: Server, texts: list[str], clients: int) -> tuple[float, list[float], np.ndarray]:
    """Texts a second, each request's milliseconds, and the vectors."""
    waiting, waits, vectors = iter(enumerate(texts)), [], {}

    async def client() -> None:
        connection = await Client.to(server)
        for number, text in waiting:
            sent = time.perf_counter()
            _, reply = await connection.post("/v1/embeddings", {"input": [text], "encoding_format": "base64"})
            waits.append(1000 * (time.perf_counter() - sent))
            vectors[number] = np.frombuffer(base64.b64decode(reply["data"][0]["embedding"]), "<f4")
        connection.writer.close()

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return len(texts) / (time.perf_counter() - began), waits, np.stack([vectors[n] for n in range(len(texts))])


def percentiles(waits: list[float]) -> dict:
    return dict(zip(("p50_ms", "p99_ms"), np.percentile(waits, [50, 99]).round(1).tolist(), strict=True))


def served(server: Server, texts: list[str], expected: np.ndarray) -> dict:
    asyncio.run(drive(server, texts[:LONE], CLIENTS))
    speeds, waits, vectors = zip(*(asyncio.run(drive(server, texts, CLIENTS)) for _ in range(TURNS)), strict=True)
    _, lone, _ = asyncio.run(drive(server, texts[:LONE], 1))
    return {
        "texts_per_second": round(statistics.median(speeds)),
        **percentiles(np.concatenate(waits)),
        "lone": percentiles(lone),
        "least_cosine": round(float(np.sum(vectors[0] * expected, axis=1).min()), 5),
    }


def library(model: str, how: str, out: str, texts: list[str]) -> dict:
    """Once it has loaded and compiled: all the texts as `tfm embed` takes a file, or one at a time as Python does."""
    import tfm
    from tfm.cli.arguments import load_model
    from tfm.cli.main import parse

    def milliseconds(some: list[str]) -> float:
        began = time.perf_counter()
        loaded.embed(some)
        return 1000 * (time.perf_counter() - began)

    if how == "lone":
        loaded = tfm.load(model)
        return percentiles([milliseconds([text]) for text in 2 * texts[:LONE]][LONE:])
    _, arguments = parse(["embed", model, "--out", out])
    arguments.is_whole_process = True
    loaded = load_model(arguments, "embed")
    np.save(out, loaded.embed(texts))
    return {"texts_per_second": round(1000 * len(texts) / statistics.median(milliseconds(texts) for _ in range(TURNS)))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--infinity", help="its command, infinity_emb, in an environment of its own")
    parser.add_argument("--library", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with (arguments.data / "stsb/stsb-en-dev.csv").open(encoding="utf-8", newline="") as file:
        texts = [row[0] for row in csv.reader(file)]
    if arguments.library:
        print(json.dumps(library(*arguments.library, texts)))
        return
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(compare(arguments, texts, Path(folder)), indent=2))


def compare(arguments: argparse.Namespace, texts: list[str], scratch: Path) -> dict:
    models, sides, log = {"jax": MODEL, "float32": scratch / "float32", "int8": scratch / "int8"}, {}, scratch / "log"
    subprocess.run([*TFM, "export", MODEL, "--format", "onnx", "--out", models["float32"]], check=True)
    subprocess.run(
        [*TFM, "export", MODEL, "--format", "onnx", "--quantize", "int8", "--out", models["int8"]], check=True
    )

    def note(name: str, figures: dict) -> None:
        sides[name] = figures
        print(name, figures, file=sys.stderr)

    for name, model in models.items():
        for how in "file", "lone":
            itself = ["-m", __spec__.name, "--data", arguments.data, "--library", model, how, scratch / f"{name}.npy"]
            note(f"{how} {name}", json.loads(measured(*itself).output))
        with started([*TFM, "serve", model], log) as server:
            note(f"tfm {name}", served(server, texts, np.load(scratch / "jax.npy")))

    def copy_of(name: str) -> Path:
        """Infinity writes an optimised graph into it."""
        return shutil.copytree(models[name], scratch / f"infinity-{name}")

    engines = {
        "torch float32": ["--engine", "torch", "--model-id", MODEL, "--dtype", "float32", "--no-bettertransformer"],
        "ctranslate2 float32": ["--engine", "ctranslate2", "--model-id", MODEL, "--dtype", "float32"],
        "optimum float32": [
            "--engine",
            "optimum",
            "--model-id",
            copy_of("float32"),
        ],
        "optimum int8": ["--engine", "optimum", "--model-id", copy_of("int8")],
    }
    for name, flags in engines.items() if arguments.infinity else ():
        for size in INFINITY_BATCHES:
            quiet = ["--log-level", "error", "--url-prefix", "/v1", "--device", "cpu", "--pooling-method", "mean"]
            command = [arguments.infinity, "v2", *flags, *quiet, "--batch-size", size]
            with started(command, log, DO_NOT_TRACK="1", INFINITY_HOME=str(scratch), **PEER_ENVIRONMENT) as server:
                note(f"infinity {name} {size}", served(server, texts, np.load(scratch / "jax.npy")))

    def speed(*words: str) -> float:
        return max(side["texts_per_second"] for name, side in sides.items() if set(words) <= set(name.split()))

    ratios = {f"{name} to its file": speed("tfm", name) / speed("file", name) for name in models}
    for name in ("float32", "int8") if arguments.infinity else ():
        ratios[f"{name} to Infinity"] = speed("tfm", name) / speed("infinity", name)
    return {"cpu": cpu_name(), "ratios": ratios, "sides": sides}


if __name__ == "__main__":
    main()
