"""A pipe or a terminal, as a file that says when it is about to wait."""

import io
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

BLOCK_BYTES, BLOCKS_AHEAD = 2**16, 64


class Stream(io.RawIOBase):
    """A reader of lines asks for more bytes only when it has given every whole line that it holds.

    A thread reads ahead, since not every system can tell whether a pipe has bytes waiting.
    """

    def __init__(self, descriptor: int, before_waiting: Callable[[], None]) -> None:
        self._before_waiting = before_waiting
        self._blocks: queue.Queue[bytes | OSError] = queue.Queue(BLOCKS_AHEAD)
        self._block = io.BytesIO()
        self._has_ended = False
        threading.Thread(target=self._read_ahead, args=(descriptor,), daemon=True).start()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._block.readinto(buffer)) and not self._has_ended:
            if self._blocks.empty():
                self._before_waiting()
            block = self._blocks.get()
            if isinstance(block, OSError):
                raise block
            self._block = io.BytesIO(block)
            self._has_ended = not block
        return count

    def _read_ahead(self, descriptor: int) -> None:
        try:
            while block := os.read(descriptor, BLOCK_BYTES):
                self._blocks.put(block)
            self._blocks.put(b"")
        except OSError as error:
            self._blocks.put(error)
