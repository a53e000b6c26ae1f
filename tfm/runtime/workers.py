"""Python work on all cores, in order and in bounded memory.

`multiprocessing` would import the user's script again in each worker, or fork a process that has JAX's threads. These
workers run none of it, and end when their input does, even if the parent was killed.
"""

import contextlib
import io
import os
import pickle
import queue
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import IO, Any, TypeVar

import numpy as np

from tfm.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")
FEW_ITEMS = 4  # which are done sooner than workers start
MOST_WORKERS = 16  # one reader cannot feed more


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], ahead: int) -> Iterator[Result]:
    """`pool.map`, which takes no more than `ahead` items before their results are wanted."""
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def on_all_cores(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map(work, items)`, on workers unless it is little."""
    items = iter(items)
    first = list(islice(items, FEW_ITEMS + 1))
    count = min(usable_cores(), MOST_WORKERS)
    if len(first) <= FEW_ITEMS or count == 1:
        return map(work, chain(first, items))
    return on_workers(work, chain(first, items), count)


def on_workers(work: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[Result]:
    """Each worker gets one pickled copy of `work`, which so may keep what it learns."""
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def on_an_idle_worker(item: Item) -> Result:
        worker = idle.get()
        try:
            return worker(item)
        finally:
            idle.put(worker)

    with contextlib.ExitStack() as stack:
        for _ in range(count):
            idle.put(stack.enter_context(contextlib.closing(_Worker(work))))
        pool = stack.enter_context(ThreadPoolExecutor(count))
        yield from in_order(pool, on_an_idle_worker, items, 2 * count)


class _Worker:
    def __init__(self, work: Callable[[Any], Any]) -> None:
        alone = {"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"}
        # Or else glibc hands each large array back to the kernel, which zeroes its pages again for the next.
        alone |= {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}
        environment = os.environ | alone | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._results = self._process.stdin, self._process.stdout
        with contextlib.suppress(ImportError, AttributeError, OSError):  # Linux lets a pipe hold a whole batch
            import fcntl

            fcntl.fcntl(self._results, fcntl.F_SETPIPE_SZ, 2**20)
        self._unsent = [work]

    def __call__(self, item: Any) -> Any:
        try:
            with contextlib.suppress(BrokenPipeError):  # it may have left an error to read
                for message in (*self._unsent, item):
                    _send(message, self._requests)
            self._unsent = []
            result, error = pickle.load(self._results)
        except (EOFError, pickle.UnpicklingError):
            raise UserError("a process that prepares the data was killed; is the machine out of memory?") from None
        if error:
            raise error
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """An array that is mapped from a file is mapped again, and not copied."""
        if not isinstance(value, np.ndarray):
            return NotImplemented
        whole = value
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if not isinstance(whole, np.memmap) or not whole.filename:
            return NotImplemented
        offset = whole.offset + value.ctypes.data - whole.ctypes.data
        return _mapped, (str(whole.filename), value.shape, value.dtype, offset, value.strides)


def _mapped(path: str, shape: tuple[int, ...], dtype: np.dtype, offset: int, strides: tuple[int, ...]) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)


def _send(message: Any, file: IO[bytes]) -> None:
    pickled = io.BytesIO()
    _Pickler(pickled, pickle.HIGHEST_PROTOCOL).dump(message)
    file.write(pickled.getbuffer())
    file.flush()


def _serve() -> None:
    for number in signal.SIGINT, signal.SIGTERM:  # the parent decides what they mean
        signal.signal(number, signal.SIG_IGN)
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not reach the results
    with contextlib.suppress(BrokenPipeError):
        try:
            work = pickle.load(sys.stdin.buffer)
            while True:
                _send((work(pickle.load(sys.stdin.buffer)), None), results)
        except Exception as error:  # the end of the input too, which nobody is left to hear of
            _send((None, error), results)
    os._exit(0)
