"""Limits, keys and faults: each caller gets its own answer or its own error."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

import tfm
from tests.serving.served import Served, serving, wait_until
from tests.toy import TOPICS, assert_close
from tfm.serving.access import bound
from tfm.serving.config import ServerConfig
from tfm.serving.service import TURN


class Gated:
    """Makes an embedder wait for `gate`, refuse "bad" and crash on "crash". It lists the texts of each call."""

    def __init__(self, model):
        self.gate, self.calls, self._embed = threading.Event(), [], model.embed
        model.embed = self

    def __call__(self, lines, **options):
        self.calls.append(list(lines))
        assert self.gate.wait(60)
        if "bad" in lines:
            raise tfm.UserError(f"{lines.place(lines.index('bad'))} is bad")
        if "crash" in lines:
            raise StopIteration("crash")
        return self._embed(lines, **options)


@contextlib.contextmanager
def held(embedder, **flags):
    """A server whose model is busy with a first request, until the gate opens."""
    gated = Gated(embedder)
    gated.gate.set()
    with serving(embedder, **flags) as served, ThreadPoolExecutor(16) as pool:
        gated.gate.clear()
        gated.calls.clear()

        def send(inputs, **options):
            waiting = served.metric("tfm_queue_inputs")
            future = pool.submit(served.ask, "/embed", {"inputs": inputs, "normalize": False} | options)
            wait_until(lambda: future.done() or served.metric("tfm_queue_inputs") > waiting)
            return future

        try:
            send("first")
            yield served, gated, send
        finally:
            gated.gate.set()


def test_waiting_requests_are_computed_together_and_a_fault_fails_only_its_own(embedder, capsys):
    inputs = [["oak\nelm"], ["red", "bad"], ["pine", "blue ash"], ["crash"], ["🦜🦜"]]
    expected = [embedder.embed(texts) for texts in inputs]
    capsys.readouterr()
    with held(embedder) as (_, gated, send):
        futures = [*map(send, inputs), send("oak", dimensions=99)]
        gated.gate.set()
        replies = [future.result() for future in futures]
    assert gated.calls[1] == sum(inputs, [])
    assert [reply.status for reply in replies] == [200, 422, 200, 500, 200, 422]
    assert replies[1].body["error"] == "inputs[1] is bad"
    for number in 0, 2, 4:
        assert_close(np.array(replies[number].body), expected[number])
    assert ["x-tfm-notices" in reply.headers for reply in replies] == [False] * 4 + [True, False]
    logged = capsys.readouterr().err
    assert ("StopIteration" in logged, "crash" in logged, "🦜" in logged) == (True, False, False)


def test_a_large_request_takes_turns_with_the_others_and_its_notices_keep_their_numbers(embedder):
    texts = ["oak"] * (2 * TURN) + ["🦜🦜"]
    with held(embedder) as (_, gated, send):
        large, _ = send(texts), send("red")
        gated.gate.set()
        assert len(large.result().body) == len(texts)
    assert [(len(call), call[0]) for call in gated.calls[1:]] == [(TURN, "oak"), (TURN, "red"), (2, "oak")]
    (notice,) = json.loads(large.result().headers["x-tfm-notices"])
    assert (notice["field"], notice["inputs"], "mostly unknown" in notice["fault"]) == ("inputs", [2 * TURN], True)


def test_a_full_queue_refuses_at_once_and_a_caller_who_leaves_frees_its_place(embedder):
    with held(embedder, max_queue=3) as (served, gated, send):
        leaving = served.connection()
        leaving.request("POST", "/embed", json.dumps({"inputs": ["left", "behind"]}))
        wait_until(lambda: served.metric("tfm_queue_inputs") == 3)
        reply = send("oak").result()
        assert (reply.status, reply.body["error_type"], reply.headers["retry-after"]) == (429, "Overloaded", "1")
        leaving.close()
        wait_until(lambda: served.metric("tfm_queue_inputs") == 1)
        accepted = send("oak")
        gated.gate.set()
        assert accepted.result().status == 200
    assert gated.calls == [["first"], ["oak"]]


def test_it_is_not_healthy_and_takes_no_work_until_it_is_warm(embedder):
    gated = Gated(embedder)
    with serving(embedder, waits=False) as served:
        assert [served.ask("/health").status, served.ask("/embed", {"inputs": "oak"}).status] == [503, 503]
        gated.gate.set()
        wait_until(lambda: served.ask("/health").status == 200)


def test_each_limit_refuses_at_once(embedder):
    with serving(embedder, max_bytes=1000, max_inputs=3, max_characters=500, long="cut") as served:
        assert served.ask("/embed", {"inputs": ["a" * 500] + ["oak"] * 2}).status == 200
        for body, message in (
            ({"inputs": ["oak"] * 4}, "makes 4 inputs, and 3 are the most"),
            ({"inputs": ["oak", "a" * 501]}, "inputs[1] has 501 characters"),
            ({"inputs": "a" * 2000}, "over 1,000 bytes"),
            (iter([b" " * 600] * 2), "over 1,000 bytes"),
            ({"inputs": " ".join(TOPICS * 3), "truncate": False}, "the request says not to truncate"),
        ):
            reply = served.ask("/embed", body)
            assert (reply.status, message in reply.body["error"]) == (413, True)
        assert served.ask("/embed", "", content_length="9" * 12).status == 413  # with no wait for the body
        with contextlib.closing(served.connection()) as connection:
            connection.send(b"GET / HTTP/1.1\r\nX: " + b"a" * 70_000)
            assert connection.sock.recv(100).startswith(b"HTTP/1.1 400")


def test_a_caller_who_takes_no_reply_does_not_keep_it_from_stopping(embedder, monkeypatch):
    monkeypatch.setattr("tfm.serving.server.REPLY_SECONDS", 0.1)
    with serving(embedder, max_bytes=2**25, max_characters=2**20) as served:
        connection = served.connection()
        body = {"query": "oak", "texts": [" " * 2**20] * 12, "return_text": True}
        connection.request("POST", "/rerank", json.dumps(body))
        response = connection.getresponse()
    with pytest.raises((ConnectionError, http.client.IncompleteRead)):
        response.read()


def test_any_body_gets_an_answer_or_an_error_of_its_protocol(embedder):
    names = strategies.sampled_from(["inputs", "input", "query", "texts", "dimensions", "parameters", "sentences"])
    leaves = (
        strategies.none() | strategies.integers() | strategies.floats() | strategies.text() | strategies.just("\ud800")
    )
    values = strategies.recursive(
        leaves, lambda x: strategies.lists(x) | strategies.dictionaries(names, x), max_leaves=4
    )

    @hypothesis.given(strategies.dictionaries(names, values) | strategies.binary() | strategies.just(b"[" * 9999))
    def check(body):
        for path in "/", "/embed", "/rerank", "/v1/embeddings":
            status, reply, _ = served.ask(path, body)
            keys = {"error"} if path.startswith("/v1") else {"error", "error_type"}
            assert status == 200 or (status in (400, 422) and set(reply) == keys)

    with serving(embedder) as served:
        check()
        assert served.ask("/embed", '\ufeff{"inputs": "oak"}\r\n'.encode()).status == 200


def test_a_key_guards_all_but_health_and_the_page_and_loopback_answers_only_to_its_names(embedder):
    with serving(embedder, key="secret") as served:
        statuses = {path: served.ask(path).status for path in ("/health", "/", "/info", "/metrics", "/docs")}
        assert statuses == {"/health": 200, "/": 200, "/info": 401, "/metrics": 401, "/docs": 401}
        given = ("bearer secret", "Bearer secre", "secret", "Bearer sécret")
        assert [served.ask("/", {"inputs": "oak"}, authorization=one).status for one in given] == [200, 401, 401, 401]
        hosts = ("LOCALHOST:1", "[::1]:8000", "example.test", "localhost.example.test", "")
        assert [served.ask("/health", host=host).status for host in hosts] == [200, 200, 403, 403, 403]
        for method in "GET", "OPTIONS":
            reply = served.ask("/info", method=method, origin="http://example.test", authorization="Bearer secret")
            assert not [name for name in reply.headers if name.lower().startswith("access-control")]


def test_another_address_needs_a_key_or_a_flag(command, monkeypatch, export):
    monkeypatch.setenv("TFM_API_KEY", "")
    status, _, said = command("serve", export, "--host", "0.0.0.0")
    assert (status, "set TFM_API_KEY to a secret, or give --public" in said) == (1, True)
    for public, key in (True, None), (False, "secret"):
        listener, access = bound(ServerConfig(host="0.0.0.0", port=0, public=public), key)
        listener.close()  # it never listened
        assert access == (key, None)


def test_the_command_names_a_taken_port_and_a_flag_that_does_not_apply(command, export):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in command("serve", export, "--port", taken.getsockname()[1])[2]
    assert "--beam does not apply" in command("serve", export, "--port", 0, "--beam", 2)[2]


def test_sigterm_finishes_what_was_accepted(export):
    command = [sys.executable, "-X", "importtime", "-m", "tfm", "serve", export, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"TFM_API_KEY": ""}) as process:
        said = ""
        while "ready after" not in said:
            said += next(process.stderr)
        served, body = Served(re.search(r"http://[\d.:]+", said)[0], None), b'{"inputs": "a private oak"}'
        connection = served.connection()
        connection.request("POST", "/embed?private", body[:5], {"Content-Length": len(body)})
        served.ask("/health")
        process.send_signal(signal.SIGTERM)
        wait_until(lambda: _refuses(served))
        connection.send(body[5:])
        assert connection.getresponse().status == 200
        said += process.stderr.read()
    assert (process.returncode, "private oak" in said or "?private" in said, " jax\n" in said) == (0, False, False)


def _refuses(served):
    try:
        served.ask("/health")
    except ConnectionError:
        return True
    return False
