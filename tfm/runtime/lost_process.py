"""When one of a command's processes dies, the others say so in one line.

JAX ends them from C++, with stack frames that do not say what to do, and `jax.distributed` has no way to step in. So
this file also runs as a small process of its own, through which their native error output passes. A thread would be
ended with the rest, before it could write.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator

MESSAGE = (
    b"error: another process of this run has stopped, or cannot be reached; "
    b"start the same command on all of them again, and it resumes from the last checkpoint\n"
)
_FAILED_EXCHANGE = re.compile(r"Gloo .*(closed|reset|Broken pipe|refused)|NCCL .*remote process exited")
_LOST = re.compile(
    rb"tfm lost a process|error polling to propagate|Polled an error|distributed service detected fatal errors"
)


@contextlib.contextmanager
def lost_process_explained() -> Iterator[None]:
    """Python's own messages still go straight to the terminal. The filter lasts as long as this process."""
    filter_process = subprocess.Popen([sys.executable, "-I", __file__], stdin=subprocess.PIPE)
    assert filter_process.stdin
    sys.stderr = open(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")  # noqa: SIM115
    os.dup2(filter_process.stdin.fileno(), 2)
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if not _FAILED_EXCHANGE.search(str(error)):
            raise
        os.write(2, b"tfm lost a process\n")
        os._exit(1)  # on its way out, JAX would wait for the lost one


def _filter() -> None:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        if _LOST.search(line):
            os.write(2, MESSAGE)
            break
        os.write(2, line)
    sys.stdin.buffer.read()


if __name__ == "__main__":
    _filter()
