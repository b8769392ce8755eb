"""Which whole files are old enough to go."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

DAY_SECONDS = 86_400
MIB = 2**20
GRACE_SECONDS = 3600  # a file written since then stays, whatever its size: someone may be reading on


class Retention(msgspec.Struct, frozen=True):
    days: int
    total_bytes: int

    def expired(self, paths: Iterable[Path], now: float) -> list[Path]:
        """Those not written for `days`, and those that don't fit beside the newer ones. It blocks."""
        files = []
        for path in paths:
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((now - status.st_mtime, status.st_size, path))
        expired, total = [], 0
        for age, size, path in sorted(files):
            total += size
            if age > self.days * DAY_SECONDS or (total > self.total_bytes and age > GRACE_SECONDS):
                expired.append(path)
        return expired
