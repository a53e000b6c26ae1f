"""When the C library hands freed memory back to the system."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Tells glibc to keep freed memory, for the rest of the process.

    XLA's CPU backend allocates a step's buffers anew each step. By default glibc hands blocks of that size back to the
    kernel, which then zeroes every page again.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        never = -1  # the largest threshold that can be given is 2 GB, which a step may well pass
        for setting, value in ((trim_threshold, never), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(setting, value)


def return_freed_memory() -> None:
    """Hands back, this once, what glibc has kept."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
