"""A trace of a few steps, for TensorBoard's profiler or Perfetto."""

import contextlib
from typing import Any

import jax

from tfm.runtime.console import say
from tfm.runtime.paths import Path

# Steps to let pass, so that compiling is over, and steps to trace.
SKIPPED, TRACED = 3, 5


class Profiler(contextlib.ExitStack):
    def __init__(self, folder: Path | None, step: int, total: int) -> None:
        """With no `folder`, it does nothing."""
        super().__init__()
        self._folder, self._first = folder, step + max(1, min(SKIPPED + 1, total - step - TRACED + 1))

    def before(self, step: int, state: Any) -> None:
        if self._folder and step in (self._first, self._first + TRACED):
            jax.block_until_ready(state)
            self.close()
        if self._folder and step == self._first:
            self.callback(say, f"a profile from step {step} on is in the run's {self._folder.name} folder")
            self.enter_context(jax.profiler.trace(str(self._folder), create_perfetto_trace=True))
