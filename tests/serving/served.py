"""A server in a thread of the tests' own process, on a free port of loopback."""

import asyncio
import contextlib
import http.client
import json
import threading
import time
from typing import Any, NamedTuple

import jax

from tests.toy import problem_of, random_encoder, with_random_head
from tfm.inference.vectors import VectorConfig
from tfm.serving.access import bound
from tfm.serving.config import ServerConfig
from tfm.serving.server import Server
from tfm.serving.service import Service
from tfm.tasks.translate.network import SearchConfig
from tfm.tasks.translate.texts import TextOptions


class Reply(NamedTuple):
    status: int
    body: Any
    headers: Any


class Served(NamedTuple):
    url: str
    model: Any  # as it was given, which is the library's

    def connection(self):
        return http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=60)

    def ask(self, path, body=None, method=None, **headers):
        content = json.dumps(body) if isinstance(body, dict | list) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with contextlib.closing(self.connection()) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, content, headers)
            response = connection.getresponse()
            read = json.loads if response.headers["content-type"] == "application/json" else bytes.decode
            return Reply(response.status, read(response.read()), response.headers)

    def post(self, path, **body):
        reply = self.ask(path, body)
        assert reply.status == 200, reply.body
        return reply.body

    def metric(self, name):
        lines = self.ask("/metrics").body.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def serving(model, key=None, waits=True, **flags):
    configs = [kind.of({"port": 0} | flags) for kind in (ServerConfig, VectorConfig, TextOptions, SearchConfig)]
    listener, access = bound(configs[0], key)
    listener.listen()
    server = Server(Service(model.steady(), "toy", *configs), listener, access)
    thread = threading.Thread(target=asyncio.run, args=[server.run()])
    served = Served(server.url, model)
    thread.start()
    try:
        wait_until(lambda: not waits or server.app.is_warm or not thread.is_alive())
        yield served
    finally:
        server.stop()
        thread.join()


@contextlib.contextmanager
def compiling_nothing():
    events = []

    def listen(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "compile" in event]


def with_head(kind, **metadata):
    encoder = random_encoder("bert", layers=1)
    return with_random_head(encoder, problem_of(kind, metadata, encoder.tokenizer, 32))
