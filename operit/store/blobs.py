"""File bodies, each kept under the SHA-256 of its content.

A disk can change a body at any time, so a name in the folder proves nothing. Whoever is
about to hand one out calls `check` first. A body that fails is no longer held, and so is
fetched again. Its file stays until a good copy replaces it, since it may be all there is.

Bodies are deleted on a thread, while tasks go on adding and reading others. A task pins
what it works on, and a body leaves the books before its file goes, so the two never meet.
"""

import errno
import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import trio

from operit.link.signal import Signal
from operit.link.world import DiskSpace, World
from operit.store.chunks import Steps, feed, in_slices, run_steps
from operit.store.database import disk_errors
from operit.store.layout import BLOBS, INCOMING
from operit.store.room import require_room

# These say that the process is short of something, and nothing about the file.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)

log = logging.getLogger(__name__)


class Blobs:
    """The folder of bodies, and which of them are believed to be sound."""

    def __init__(self, runtime: Path, world: World) -> None:
        """Blocks while it lists the folder."""
        self.arrived = Signal()
        self.unsettled = Signal()  # a body may have to be fetched or deleted, though no name has changed
        self.incoming = runtime / INCOMING.path
        self.damaged: set[str] = set()
        self.abandoned: set[str] = set()  # kept for a write that then failed
        self._folder = runtime / BLOBS.path
        self._world = world
        self._pins: Counter[str] = Counter()
        self._spared: set[str] = set()  # pins that have stopped a deletion
        self._moving = trio.StrictFIFOLock()
        with disk_errors(self._folder):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self.incoming.mkdir(mode=0o700, exist_ok=True)
            self._held = set(os.listdir(self._folder))

    def holds(self, digest: str) -> bool:
        return digest in self._held

    def held(self) -> frozenset[str]:
        return frozenset(self._held)

    def path(self, digest: str) -> Path:
        return self._folder / digest

    def incoming_file(self, name: str) -> str:
        return f"{self.incoming}{os.sep}{name}"

    async def disk_space(self) -> DiskSpace:
        with disk_errors(self._folder):
            return await self._world.run_blocking(partial(self._world.disk_space, self._folder))

    def require_room(self, what: str, size: int) -> None:
        """It blocks."""
        require_room(what, size, self._folder, self._world)

    @contextmanager
    def pinned(self, names: Iterable[str]) -> Iterator[None]:
        """These bodies aren't deleted meanwhile, nor incoming files named NAME or NAME.ANYTHING."""
        names = list(names)
        self._pins.update(names)
        try:
            yield
        finally:
            for name in names:
                self._pins[name] -= 1
                if not self._pins[name]:
                    del self._pins[name]
            if not self._spared.isdisjoint(names):
                self._spared.difference_update(names)
                self.unsettled.fire()

    async def check(self, digests: Iterable[str]) -> None:
        """Read those that have a file, so that `holds` tells the truth about them."""
        verdicts: dict[str, bool] = {}

        def read_all(present: list[str]) -> Steps:
            for digest in present:
                found = hashlib.sha256()
                try:
                    yield from feed(self._file(digest), found.update)
                except OSError as error:
                    if error.errno in _SHORTAGES:
                        raise
                    verdicts[digest] = False
                else:
                    verdicts[digest] = found.hexdigest() == digest

        present = list(filter(self._has_file, dict.fromkeys(digests)))
        # One that another check finds damaged meanwhile may have been read here before it changed.
        doubted = self.damaged.intersection(present)
        if present:
            await run_steps(read_all(present), self._folder, self._world)
        for digest, is_sound in verdicts.items():
            if is_sound and digest in doubted and digest in self.damaged:
                self._note_sound([digest])
                self.unsettled.fire()
            elif not is_sound and digest in self._held:
                log.warning("The body %s is damaged. Another device will be asked for it.", digest)
                self._held.remove(digest)
                self.damaged.add(digest)
                self.unsettled.fire()

    async def keep(self, files: Mapping[str, str | Path]) -> None:
        """Move these incoming files, whose digests are the keys, into place."""

        def move(digests: list[str]) -> None:
            with disk_errors(self._folder):
                for digest in digests:
                    os.replace(files[digest], self._file(digest))

        for digests in in_slices(files):
            async with self._moving:
                await self._world.run_blocking(partial(move, digests))
                self._note_sound(digests)

    async def flush_names(self) -> None:
        """Make what `keep` has done outlast a power cut."""

        def flush() -> None:
            with suppress(OSError):  # not every system can open or flush a folder
                descriptor = os.open(self._folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

        await self._world.run_blocking(flush)

    async def drop(self, digests: Iterable[str], is_stale: Callable[[], bool]) -> None:
        """Delete these bodies, but for pinned ones. It stops once `is_stale` says that the list is."""
        for candidates in in_slices(digests):
            async with self._moving:
                if is_stale():
                    return
                doomed = [each for each in candidates if self._has_file(each) and self._may_delete(each)]
                self._held.difference_update(doomed)
                self.damaged.difference_update(doomed)
                try:
                    await self._unlink([self.path(digest) for digest in doomed])
                except BaseException:
                    self._held.update(doomed)  # to be dropped again; a reader checks them first
                    raise
                self.abandoned.difference_update(doomed)

    async def drop_incoming(self, wanted: Collection[str]) -> None:
        """Delete what broken transfers have left, but for the beginnings of `wanted` bodies."""
        with disk_errors(self.incoming):
            names = await self._world.run_blocking(lambda: sorted(os.listdir(self.incoming)))
        for candidates in in_slices(name for name in names if name not in wanted):
            doomed = [name for name in candidates if self._may_delete(name.partition(".")[0])]
            await self._unlink([self.incoming / name for name in doomed])

    def _file(self, digest: str) -> str:
        return f"{self._folder}{os.sep}{digest}"

    def _has_file(self, digest: str) -> bool:
        return digest in self._held or digest in self.damaged

    def _may_delete(self, name: str) -> bool:
        if name in self._pins:
            self._spared.add(name)
        return name not in self._pins

    def _note_sound(self, digests: Collection[str]) -> None:
        self._held.update(digests)
        self.damaged.difference_update(digests)
        self.arrived.fire()

    async def _unlink(self, paths: list[Path]) -> None:
        def unlink() -> None:
            for path in paths:
                with disk_errors(path):
                    path.unlink(missing_ok=True)

        if paths:
            await self._world.run_blocking(unlink)
