"""Real processes on 127.0.0.1, each with simulated CPU devices."""

import os
import socket
import subprocess
import sys


def start(arguments, devices, **environment):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | environment
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def start_pair(arguments, outs, devices=1):
    shared = ["--coordinator", f"127.0.0.1:{free_port()}", "--processes", 2]
    return [start(["-m", "tfm", *arguments, *shared, "--process-id", n, "--out", outs[n]], devices) for n in (0, 1)]


def finish(*processes, status=0):
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [status] * len(processes), outputs
    return outputs
