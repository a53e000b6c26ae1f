"""Ctrl-C and SIGTERM: a run saves, lets go of its folder, and only then leaves."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class _Terminated(BaseException):
    pass


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """SIGTERM ends the process only once the block has cleaned up. A handler that the program has set stands."""
    if not _may_handle_signals() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Holds back Ctrl-C and SIGTERM until the block ends, so that it can save.

    A second Ctrl-C acts at once. A second SIGTERM does not, since a scheduler may send several.
    """
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if _may_handle_signals() else ()
    earlier = {number: signal.getsignal(number) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}

    def hold(number: int, _: object) -> None:
        received.append(number)
        if signal.SIGINT in earlier:
            signal.signal(signal.SIGINT, earlier[signal.SIGINT])

    for number in earlier:
        signal.signal(number, hold)
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])


def _may_handle_signals() -> bool:
    return threading.current_thread() is threading.main_thread()
