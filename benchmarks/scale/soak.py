"""Sends `tfm serve` good, bad, oversized and abandoned requests at once, and checks every reply and its memory.

The model is an embedder or a translator. Each good reply is compared with the library's answer to that caller's texts.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

import tfm
from benchmarks.servers import TFM, Client, Server, request, started
from tfm.runtime.console import muted

CLIENTS, LINES, SAMPLES = 24, 400, 10
KINDS = {"one": 50, "several": 15, "malformed": 8, "mistyped": 8, "refused": 8, "many": 2, "large": 1, "left": 8}


class Soak:
    def __init__(self, model: str, lines: list[str]) -> None:
        loaded, rng = tfm.load(model), random.Random(0)
        self.translates = hasattr(loaded, "translate")
        longer = ["\n".join(rng.sample(lines, rng.randint(2, 4 if self.translates else 30))) for _ in range(40)]
        self.texts = [*lines, *longer, "", " \r\n", "\0", "猫🦜", "<b>a</b> %s"]
        with muted(True):
            self.answers = loaded.translate(self.texts) if self.translates else loaded.embed(self.texts, normalize=True)
        self.path, self.field = ("/translate", "q") if self.translates else ("/embed", "inputs")
        self.outcomes = Counter()

    async def client(self, server: Server, rng: random.Random, until: float) -> None:
        connection = await Client.to(server)
        while time.monotonic() < until:
            (kind,) = rng.choices(list(KINDS), list(KINDS.values()))
            numbers = rng.sample(range(len(self.texts)), 1 if kind == "one" else rng.randint(2, 12))
            body = self.body(kind, [self.texts[number] for number in numbers], rng)
            if kind == "left":
                await self.abandon(server, request(self.path, body), rng)
                self.outcomes[kind] += 1
                continue
            status, reply = await connection.post(self.path, body)
            self.outcomes[f"{kind} {status}" if self.is_right(kind, numbers, status, reply) else "WRONG"] += 1
        connection.writer.close()

    def body(self, kind: str, texts: list[str], rng: random.Random):
        usual = {self.field: texts}
        match kind:
            case "malformed":
                return rng.choice([json.dumps(usual).encode()[:-2], b"{\xff", b"[" * 5000])
            case "mistyped":
                return {self.field: [*texts, rng.choice([1, None, {}])]}
            case "refused":  # by the model itself, which has them in a turn with others
                too_nested = "<b>a " * 200 + "a</b> " * 200
                return {self.field: [*texts, too_nested]} if self.translates else usual | {"dimensions": 10**6}
            case "many":
                return {self.field: ["a"] * 5000}
            case "large":
                return {self.field: "a" * 5_000_000}
        return usual

    def is_right(self, kind: str, numbers: list[int], status: int, reply) -> bool:
        if kind not in ("one", "several"):
            return status in ((413,) if kind in ("many", "large") else (400, 422)) and "error" in reply
        if status == 200 and self.translates:
            return reply["translatedText"] == [self.answers[number] for number in numbers]
        return status == 200 and np.allclose(reply, self.answers[numbers], atol=1e-4)

    @staticmethod
    async def abandon(server: Server, content: bytes, rng: random.Random) -> None:
        """In the middle of the request, or of the wait."""
        _, writer = await Client.to(server)
        writer.write(content[: rng.choice([None, rng.randrange(len(content))])])
        await asyncio.sleep(rng.uniform(0, 0.05))
        writer.transport.abort()

    async def run(self, server: Server, seconds: float) -> list[int]:
        """Gives the server's megabytes, from time to time."""
        until, megabytes = time.monotonic() + seconds, []
        clients = asyncio.gather(*(self.client(server, random.Random(n), until) for n in range(CLIENTS)))
        for _ in range(SAMPLES):
            await asyncio.sleep(seconds / SAMPLES)
            megabytes.append(psutil.Process(server.pid).memory_info().rss // 2**20)
        await clients
        return megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--lines", type=Path, required=True, help="a file of sentences")
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    soak = Soak(arguments.model, arguments.lines.read_text(encoding="utf-8").splitlines()[:LINES])
    with tempfile.TemporaryDirectory() as folder:
        with started([*TFM, "serve", arguments.model], log := Path(folder, "log")) as server:
            megabytes = asyncio.run(soak.run(server, 60 * arguments.minutes))
        logged = log.read_text().splitlines()
    print(json.dumps({"outcomes": dict(sorted(soak.outcomes.items())), "megabytes": megabytes, "log": logged}))
    sys.exit("WRONG" in soak.outcomes)


if __name__ == "__main__":
    main()
