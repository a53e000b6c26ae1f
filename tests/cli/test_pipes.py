import argparse
import gzip
import json
import os
import queue
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.toy import random_encoder, toy_pairs
from tfm.cli.answers import CHUNK_LINES, answer_inputs
from tfm.cli.main import main


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_what_has_arrived_is_answered_together_and_half_a_line_waits(encoding, monkeypatch):
    reading, writing = os.pipe()
    asked = queue.Queue()

    def answer(lines):
        if lines:
            asked.put((lines, lines.first))
        return lines

    with open(reading) as stdin, ThreadPoolExecutor(1) as thread, open(writing, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        thread.submit(answer_inputs, argparse.Namespace(input=None, encoding=encoding), answer, False)
        data = "one\r\n\ntwo\n猫狗".encode(encoding)
        pipe.write(data[:-1])
        assert asked.get(timeout=60) == (["one", "", "two"], 0)
        pipe.write(data[-1:] + "\nlast".encode(encoding))
        assert asked.get(timeout=60) == (["猫狗"], 3)
        pipe.close()
        assert asked.get(timeout=60) == (["last"], 4)


def test_a_redirected_file_keeps_its_full_chunks(tmp_path, monkeypatch):
    (tmp_path / "lines.txt").write_text("line\n" * (CHUNK_LINES + 3))
    sizes = []
    with (tmp_path / "lines.txt").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        answer_inputs(argparse.Namespace(input=None), lambda lines: sizes.append(len(lines)) or [], False)
    assert sizes == [0, CHUNK_LINES, 3]


def test_a_bad_line_in_a_pipe_gets_a_line_of_its_own_and_the_others_their_answers(tmp_path, monkeypatch, capsys):
    random_encoder(tmp_path).save(tmp_path / "bert")
    capsys.readouterr()
    for name in "select.select", "os.readv":  # which Windows lacks for a pipe
        monkeypatch.delattr(name)
    reading, writing = os.pipe()
    os.write(writing, b"oak [MASK]\nno mask\nred [MASK]\n\xff[MASK]\n\0\noak [MASK]\n")
    os.close(writing)
    with open(reading) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert main(["fill-mask", str(tmp_path / "bert"), "--json"]) == 1
    out, err = capsys.readouterr()
    answers = list(map(json.loads, out.splitlines()))
    assert ["error" in answer for answer in answers] == [False, True, False, True, True, False]
    assert answers[0][0][0]["token"] == answers[5][0][0]["token"]
    assert [message.split(",")[1] for message in err.splitlines()] == [" line 2", " line 4", " line 5"]
    assert [f"error: {answers[n]['error']}" for n in (1, 3, 4)] == err.splitlines()


def test_a_bad_flag_is_not_taken_for_a_fault_of_each_line(translator, command):
    status, out, err = command("score", translator.folder, "--batch-size", 0, stdin="a\tb\nc\td\n")
    assert (status, out, err) == (1, "", "error: --batch-size must be at least 1, not 0\n")


def test_a_line_that_is_too_long_is_refused_at_the_limit_and_the_next_is_answered(tmp_path, capsys):
    (tmp_path / "lines.gz").write_bytes(gzip.compress(b"a" * 2**20) * 64 + gzip.compress(b"\nnext\n"))
    tracemalloc.start()
    status = answer_inputs(argparse.Namespace(input=[tmp_path / "lines.gz"]), lambda lines: lines, False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    out, err = capsys.readouterr()
    assert (status, out) == (1, "\nnext\n")
    assert "line 1, has over 1,000,000 characters" in err
    assert peak < 2**24


@pytest.mark.slow
def test_a_program_keeps_a_translator_open_as_a_worker(translator):
    command = [sys.executable, "-m", "tfm", "translate", translator.folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as worker:
        deadline = threading.Timer(300, worker.kill)
        deadline.start()
        try:
            for source, _ in toy_pairs(3):
                print(source, file=worker.stdin, flush=True)
                assert [worker.stdout.readline().strip()] == translator.translate([source])
        finally:
            deadline.cancel()
    assert worker.returncode == 0
