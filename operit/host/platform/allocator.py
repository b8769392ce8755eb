"""Keeping a long-running process's memory level, where the C library is glibc."""

import ctypes
import sys
from contextlib import suppress

_M_ARENA_MAX = -8


def limit_fragmentation() -> None:
    """Each thread would get an arena, and what is freed in one serves no other."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no `mallopt`.
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
