"""Starts a server on loopback, and talks to it as cheaply as can be, since the clients share its cores."""

import asyncio
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

HOST = "127.0.0.1"
TFM = [sys.executable, "-m", "tfm"]


class Server(NamedTuple):
    port: int
    pid: int


@contextlib.contextmanager
def started(command: list[Any], log: Path, **variables: str) -> Iterator[Server]:
    """Once it is healthy."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    arguments = [*map(str, command), "--host", HOST, "--port", str(port)]
    with (
        log.open("w") as file,
        subprocess.Popen(arguments, stdout=file, stderr=file, env=os.environ | variables) as run,
    ):
        try:
            while not _is_healthy(port):
                if run.poll() is not None:
                    sys.exit(f"{arguments[0]} failed; see {log}")
                time.sleep(0.2)
            yield Server(port, run.pid)
        finally:
            run.terminate()


def _is_healthy(port: int) -> bool:
    try:
        return urllib.request.urlopen(f"http://{HOST}:{port}/health").status == 200
    except OSError:
        return False


def request(path: str, body: Any) -> bytes:
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    return head.encode() + b"\r\n\r\n" + content


class Client(NamedTuple):
    """One connection, which is kept open."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def to(cls, server: Server) -> "Client":
        return cls(*await asyncio.open_connection(HOST, server.port))

    async def post(self, path: str, body: Any) -> tuple[int, Any]:
        self.writer.write(request(path, body))
        head = await self.reader.readuntil(b"\r\n\r\n")
        size = int(re.search(rb"content-length: (\d+)", head, re.IGNORECASE)[1])
        return int(head.split()[1]), json.loads(await self.reader.readexactly(size))
