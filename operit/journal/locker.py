"""One writer at a time for each journal, among tasks and among processes."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import lru_cache
from pathlib import Path
from weakref import WeakValueDictionary

import filelock
import trio

from operit.journal.lines import make_private_folder
from operit.link.errors import OperitError

LOCK_TIMEOUT_SECONDS = 10.0
_POLL_SECONDS = 0.005
_REUSED_LOCKS = 64


class Locker:
    """Keys look like `session:<id>`. The OS frees the lock of a holder that dies."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._turns: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._file_lock = lru_cache(_REUSED_LOCKS)(self._new_file_lock)  # making one is slow, for a token

    @asynccontextmanager
    async def hold(self, key: str) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            with trio.move_on_after(LOCK_TIMEOUT_SECONDS) as waiting:
                await held.enter_async_context(self._turns.setdefault(key, trio.Lock()))
                held.callback((await self._lock_file(key)).release)
            if waiting.cancelled_caught:
                raise OperitError(
                    "lock_timeout",
                    f"The journal {key} stayed locked for {LOCK_TIMEOUT_SECONDS:g} s. "
                    "Stop any other process that uses this identity, and try again.",
                )
            yield

    def discard(self, key: str) -> None:
        """Remove the lock file of a journal that is gone."""
        with suppress(OSError):
            self._path(key).unlink()

    def ids(self, kind: str) -> set[str]:
        return {path.stem.removeprefix(f"{kind}-") for path in self._folder.glob(f"{kind}-*.lock")}

    async def _lock_file(self, key: str) -> filelock.BaseFileLock:
        make_private_folder(self._folder)
        lock = self._file_lock(key)
        # Waiting in a thread could be neither cancelled nor timed on Trio's clock.
        while True:
            with suppress(filelock.Timeout):
                lock.acquire(blocking=False)
                return lock
            await trio.sleep(_POLL_SECONDS)

    def _new_file_lock(self, key: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self._path(key), mode=0o600, thread_local=False)

    def _path(self, key: str) -> Path:
        return self._folder / f"{key.replace(':', '-')}.lock"
