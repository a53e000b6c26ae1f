"""Downloads from a small Hub on this machine, which can be busy or silent."""

import hashlib
import http.server
import json
import shutil
import threading
import time
from functools import partial

import huggingface_hub.constants
import huggingface_hub.file_download
import pytest

import tfm
from tests import published
from tests.published import FOLDER, edit
from tfm.interop.huggingface import hub
from tfm.runtime.paths import files_in

NAME, SILENCE = "someone/model", "silence"


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves the `folder` of its server. That has `faults`: the next answers to requests whose paths have some text."""

    def do_GET(self):
        server, file = self.server, self.path.split("/", 5)[-1]
        server.asked.append(self.path)
        fault = next((left.pop() for text, left in server.faults.items() if text in self.path and left), None)
        if fault == SILENCE:
            server.ended.wait()
        elif fault:
            self.answer(fault, **{"Retry-After": "7"} if fault == 429 else {})
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files_in(server.folder)]
            self.answer(200, json.dumps({"id": NAME, "sha": server.commit, "siblings": siblings}).encode())
        else:
            self.answer(200, (server.folder / file).read_bytes())

    do_HEAD = do_GET

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        etag = hashlib.sha256(body).hexdigest()
        for name, value in (headers | {"X-Repo-Commit": self.server.commit, "ETag": etag}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def note_pause(server, sleep, seconds):
    """In place of the test's own sleeps. Other tests may have left threads that sleep too."""
    (server.pauses.append if threading.current_thread() is threading.main_thread() else sleep)(seconds)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.commit, server.faults = FOLDER / "sentences", "a" * 40, {}
        server.asked, server.pauses, server.ended = [], [], threading.Event()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            for module in huggingface_hub.file_download, huggingface_hub.constants:  # before 1.0, the first has copies
                monkeypatch.setattr(module, name, value, raising=False)
        monkeypatch.setattr("time.sleep", partial(note_pause, server, time.sleep))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


def assert_whole(folder, name="sentences"):
    assert files_in(folder) == files_in(FOLDER / name)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("where", ["/api/", "config.json", "model.safetensors"])
def test_a_download_is_tried_again(server, where, status):
    server.faults[where] = [status]
    assert_whole(hub.find(NAME))
    assert not server.faults[where]


def test_it_waits_as_long_as_the_hub_asks(server):
    server.faults["/api/"] = [429]
    hub.find(NAME)
    assert server.pauses == [7]


@pytest.mark.parametrize(("fault", "message"), [(503, "the error 503; try later"), (SILENCE, "cannot be reached")])
def test_a_hub_that_stays_down_is_given_up(server, monkeypatch, fault, message):
    monkeypatch.setattr(hub, "TIMEOUT", 0.1 if fault == SILENCE else hub.TIMEOUT)
    server.faults["/"] = [fault] * 9
    with pytest.raises(tfm.UserError, match=message):
        hub.find(NAME)
    assert server.pauses == list(hub.PAUSES)


@pytest.mark.parametrize("fault", [429, SILENCE])
@pytest.mark.parametrize("name", ["sentences", "roberta"])
def test_an_earlier_download_is_used_at_once(server, monkeypatch, name, fault):
    server.folder = FOLDER / name
    hub.find(NAME)
    monkeypatch.setattr(hub, "SHORT_TIMEOUT", 0.1)
    server.faults["/"] = [fault] * 9
    assert_whole(hub.find(NAME), name)
    assert not server.pauses


def test_an_earlier_download_costs_one_request(server):
    hub.find(NAME)
    server.asked.clear()
    hub.find(NAME)
    assert len(server.asked) == 1


def test_a_newer_commit_takes_the_place_of_the_earlier_only_when_it_is_whole(server):
    earlier = hub.find(NAME)
    server.commit, server.faults["model.safetensors"] = "b" * 40, [403]
    assert hub.find(NAME) == earlier
    server.faults["/api/"] = [503]
    assert hub.find(NAME) == earlier
    assert hub.find(NAME).name == server.commit


def fetch_as_transformers_does(server):
    for file in "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json":
        huggingface_hub.hf_hub_download(NAME, file)
    server.faults["/"] = [429] * 3


def test_a_cache_that_may_lack_the_modules_is_refused_until_the_hub_answers(server):
    fetch_as_transformers_does(server)
    with pytest.raises(tfm.UserError, match="does not say if someone/model has a modules.json.*429"):
        tfm.load(NAME)
    assert_whole(hub.find(NAME))


def test_a_model_with_a_head_of_its_own_needs_no_word_on_modules(server):
    server.folder = FOLDER / "t5"
    fetch_as_transformers_does(server)
    assert (hub.find(NAME) / "model.safetensors").exists()


def test_a_family_that_we_lack_is_refused_before_its_weights_are_fetched(server, tmp_path):
    server.folder = published.copy("sentences", tmp_path)
    edit(server.folder / "config.json", model_type="mamba")
    with pytest.raises(tfm.UserError, match="describes a mamba model"):
        tfm.load(NAME)
    assert not any("safetensors" in path for path in server.asked)


def test_a_repository_with_no_config_is_no_model(server, tmp_path):
    server.folder = tmp_path / "pooling"
    shutil.copytree(FOLDER / "sentences", server.folder, ignore=shutil.ignore_patterns("config.json"))
    with pytest.raises(tfm.UserError, match="has no config.json"):
        tfm.load(NAME)
