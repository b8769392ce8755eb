"""A node's threads share one heap."""

import platform
import subprocess
import sys

import pytest

# glibc describes each of its arenas on standard error.
SHOW_ARENAS = """
import ctypes, sys, threading
from operit.host.platform.allocator import limit_fragmentation

if sys.argv[1] == "limited":
    limit_fragmentation()
(thread := threading.Thread(target=bytearray, args=[10_000])).start()
thread.join()
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")
def test_a_thread_gets_no_arena_of_its_own():
    def arenas(how):
        command = [sys.executable, "-c", SHOW_ARENAS, how]
        return subprocess.check_output(command, stderr=subprocess.STDOUT).count(b"Arena ")

    assert arenas("as it comes") == 2
    assert arenas("limited") == 1
