"""MiniLM behind `tfm serve`, for clients that each send one text at a time: against `tfm embed`, and against Infinity.

Infinity is the quickest of its CPU engines and of several sizes of batch. Its ONNX engine gets our own graphs.
"""

import argparse
import asyncio
import base64
import contextlib
import csv
import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.servers import TFM, Client, Server, started
from benchmarks.sides import PEER_ENVIRONMENT, cpu_name, measured

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CLIENTS, TURNS, LONE = 32, 5, 200
INFINITY_BATCHES = (4, 8, 16)
INFINITY_FLAGS = """
    --log-level error --url-prefix /v1 --device cpu --pooling-method mean --no-model-warmup --no-bettertransformer
"""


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


def in_turns(servers: dict[str, Server], texts: list[str], expected: np.ndarray) -> dict:
    """A server is suspended while it is not its turn, since an idle one may poll."""
    processes = {name: psutil.Process(server.pid) for name, server in servers.items()}

    def alone(name: str, some: list[str], clients: int):
        others = [process for other, process in processes.items() if other != name]
        try:
            for process in others:
                process.suspend()
            return asyncio.run(drive(servers[name], some, clients))
        finally:
            for process in others:
                process.resume()

    lone = {name: alone(name, texts[:LONE], 1)[1] for name in servers}
    turns = [{name: alone(name, texts, CLIENTS) for name in servers} for _ in range(TURNS)]
    sides = {}
    for name in servers:
        speeds, waits, vectors = zip(*(turn[name] for turn in turns), strict=True)
        sides[name] = {
            "texts_per_second": round(statistics.median(speeds)),
            "turns": list(map(round, speeds)),
            **percentiles(np.concatenate(waits)),
            "lone": percentiles(lone[name]),
            "least_cosine": round(float(np.sum(vectors[0] * expected, axis=1).min()), 5),
        }
    return sides


def best_infinity(program: str, engines: list[list], texts: list[str], scratch: Path) -> list:
    """The command that is quickest on a sample."""

    def speed(command: list) -> float:
        with started(command, scratch / "log", **infinity_variables(scratch)) as server:
            found = max(asyncio.run(drive(server, texts[::4], CLIENTS))[0] for _ in range(2))
        print(f"{found:.0f} texts a second:", *command, file=sys.stderr)
        return found

    usual = [program, "v2", *INFINITY_FLAGS.split()]
    return max(([*usual, *flags, "--batch-size", size] for flags in engines for size in INFINITY_BATCHES), key=speed)


def infinity_variables(scratch: Path) -> dict[str, str]:
    return {"DO_NOT_TRACK": "1", "INFINITY_HOME": str(scratch)} | PEER_ENVIRONMENT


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
        print(json.dumps(compare(arguments, texts, Path(folder)), indent=2, default=str))


def compare(arguments: argparse.Namespace, texts: list[str], scratch: Path) -> dict:
    models = {"jax": MODEL, "float32": scratch / "float32", "int8": scratch / "int8"}
    for name, flags in ("float32", []), ("int8", ["--quantize", "int8"]):
        subprocess.run([*TFM, "export", MODEL, "--format", "onnx", *flags, "--out", models[name]], check=True)
        shutil.copytree(models[name], scratch / f"their-{name}")  # Infinity writes an optimised graph into it
    commands = {f"tfm {name}": [*TFM, "serve", model] for name, model in models.items()}
    engines = {name: [["--engine", "optimum", "--model-id", scratch / f"their-{name}"]] for name in ("float32", "int8")}
    engines["float32"] += [["--engine", name, "--model-id", MODEL] for name in ("ctranslate2", "torch")]
    for name, some in engines.items() if arguments.infinity else ():
        commands[f"infinity {name}"] = best_infinity(arguments.infinity, some, texts, scratch)

    sides = {}
    for name, how in itertools.product(models, ("file", "lone")):
        job = ["--library", models[name], how, scratch / f"{name}.npy"]
        sides[f"{how} {name}"] = json.loads(measured("-m", __spec__.name, "--data", arguments.data, *job).output)
    with contextlib.ExitStack() as stack:
        servers = {}
        for name, command in commands.items():
            variables = infinity_variables(scratch) if name.startswith("infinity") else {}
            servers[name] = stack.enter_context(started(command, scratch / f"{name}.log", **variables))
        sides |= in_turns(servers, texts, np.load(scratch / "jax.npy"))

    speeds = {name: side["texts_per_second"] for name, side in sides.items() if not name.startswith("lone")}
    ratios = {name: speeds[f"tfm {name.split()[1]}"] / speed for name, speed in speeds.items() if name[:3] != "tfm"}
    return {"cpu": cpu_name(), "ours_against": ratios, "sides": sides, "commands": commands}


if __name__ == "__main__":
    main()
