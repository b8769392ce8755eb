"""A node's log: where it goes, and reading it back."""

import logging
import os
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

import trio

from operit.access.home import Identity
from operit.cli.text import harmless
from operit.store.layout import LOGS

LOG_FILE_BYTES = 2 << 20
OLDER_LOG_FILES = 3
_POLL_SECONDS = 0.2


class _Formatter(logging.Formatter):
    """Peers choose some of the words. They can neither drive the terminal nor forge a line."""

    def format(self, record: logging.LogRecord) -> str:
        return harmless(super().format(record)).replace("\n", "\n    ")


def log_path(identity: Identity) -> Path:
    return identity.runtime / LOGS.path / "node.log"


def start_logging(identity: Identity, *, to_file: bool, verbose: bool) -> None:
    handler: logging.Handler = logging.StreamHandler()
    if to_file:
        identity.create()
        log_path(identity).parent.mkdir(mode=0o700, exist_ok=True)
        handler = _PrivateLog(log_path(identity), "a", LOG_FILE_BYTES, OLDER_LOG_FILES, "utf-8")
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
    # Libraries stay quiet: at INFO, some log each URL that they fetch.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("operit").setLevel(logging.DEBUG if verbose else logging.INFO)
    logging.getLogger("zeroconf").setLevel(logging.ERROR)  # it warns, with a traceback, of every lost address
    logging.getLogger("mcp").setLevel(logging.CRITICAL)  # it quotes a server's stray lines, with a traceback
    logging.raiseExceptions = False  # a full disk or a closed terminal loses lines, and nothing else


class _PrivateLog(RotatingFileHandler):
    def _open(self):  # type: ignore[no-untyped-def]
        Path(self.baseFilename).touch(mode=0o600)
        return super()._open()


class LogReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file_id = 0
        self._offset = 0

    def last(self, count: int) -> list[str]:
        lines: deque[str] = deque(maxlen=count)
        for age in range(OLDER_LOG_FILES, -1, -1):
            lines += self._read_on(self._older(age) if age else self._path)
        return list(lines)

    async def follow(self) -> AsyncIterator[str]:
        """The lines written since `last`. The file isn't held open, since Windows couldn't then rotate it."""
        while True:
            await trio.sleep(_POLL_SECONDS)
            for line in self._rest_of_rotated() + self._read_on(self._path):
                yield line

    def _rest_of_rotated(self) -> list[str]:
        with suppress(FileNotFoundError):
            if self._older(1).stat().st_ino == self._file_id:
                return self._read_on(self._older(1))
        return []

    def _read_on(self, path: Path) -> list[str]:
        with suppress(FileNotFoundError), path.open("rb") as file:
            if (file_id := os.fstat(file.fileno()).st_ino) != self._file_id:
                self._file_id, self._offset = file_id, 0
            file.seek(self._offset)
            lines = [line for line in file if line.endswith(b"\n")]
            self._offset += sum(map(len, lines))
            return [line.decode(errors="replace").rstrip("\r\n") for line in lines]
        return []

    def _older(self, age: int) -> Path:
        return self._path.with_name(f"{self._path.name}.{age}")
