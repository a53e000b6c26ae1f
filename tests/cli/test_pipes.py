import argparse
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.toy import toy_pairs
from tfm.cli.lines import CHUNK_LINES, answer_lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_what_has_arrived_is_answered_together_and_half_a_line_waits(encoding, monkeypatch):
    reading, writing = os.pipe()
    asked = queue.Queue()

    def answer(lines, done):
        asked.put((lines, done))
        return lines

    with open(reading) as stdin, ThreadPoolExecutor(1) as thread, open(writing, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        thread.submit(answer_lines, argparse.Namespace(input=None, encoding=encoding), answer)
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
        answer_lines(argparse.Namespace(input=None), lambda lines, _: sizes.append(len(lines)) or [])
    assert sizes == [CHUNK_LINES, 3]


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
