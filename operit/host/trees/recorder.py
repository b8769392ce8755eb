"""Recording what tools change, so that a turn can be undone.

A command is bracketed by two scans. The first can't be skipped in favour of the previous
command's second: what the user edited in between would be taken for the turn's. The
second runs while the model is asked, and whatever part of it comes after the next call
serves that call too. A file tool names its files, so it needs no scan.

Recording never stops a tool. If it can't be done, the user is told once.
"""

import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from operit.host.permissions.paths import holds_home
from operit.host.platform.processes import files_being_written
from operit.host.trees.comparing import changes_between
from operit.host.trees.contents import Stamp, stamp_of
from operit.host.trees.listing import Listing
from operit.host.trees.records import Turn
from operit.host.trees.running import Versions, changes_from
from operit.host.trees.scanner import Scan
from operit.host.trees.store import TreeStore
from operit.host.trees.trees import Pin, Trees
from operit.host.trees.versions import Change, shown
from operit.link.errors import Code, OperitError
from operit.link.world import World
from operit.store.room import require_room

T = TypeVar("T")
# The process ids of the commands that are running in or below a folder.
CommandsIn = Callable[[Path], list[int]]


class _Progress(msgspec.Struct):
    """What is known of one turn's work on this device, until it ends here."""

    unscanned: bool = False  # its folder was refused, and isn't walked again
    notices: list[str] = []
    latest: Listing | None = None  # the tree as its last command left it, with its file tools' changes since
    background: set[bytes] = set()  # the files that background commands were seen to change


class _Bracket(msgspec.Struct):
    """A command between its two scans."""

    turn: Turn
    before: Scan
    number: int  # among the running tools
    others: Versions = {}  # what other turns have recorded meanwhile, by whole path


class Recorder:
    def __init__(self, trees: Trees, commands_in: CommandsIn, world: World) -> None:
        self._trees = trees
        self._commands_in = commands_in
        self._world = world
        self._turns: dict[Turn, _Progress] = {}
        self._brackets: dict[int, _Bracket] = {}  # only work on the store touches it
        self._disowned_at = 0  # A scan that began before this would take those changes for its command's.

    @asynccontextmanager
    async def around_command(self, turn: Turn, root: Path) -> AsyncIterator[None]:
        """Also for an MCP call. Not for a background command, whose changes aren't the turn's."""
        progress = self._turns.setdefault(turn, _Progress())
        if progress.unscanned:
            yield
            return
        called_at = time.monotonic_ns()
        scope, background = await self._trees.scope(root), self._commands_in(root)

        def scan_before(store: TreeStore) -> _Bracket:
            if holds_home(root):
                raise OperitError(Code.TOO_LARGE, f"{root} holds the home folder.")
            # A background command shows itself only by what differs between two whole scans.
            before = store.scanner.scan(scope, None if background else max(called_at, self._disowned_at))
            pin.listing = before.listing
            if background and progress.latest:
                progress.background |= {it.path for it in progress.latest.changes_to(before.listing)}
            with store.database.transaction():
                bracket = _Bracket(turn, before, store.running.begin(turn, root, None))
            self._brackets[bracket.number] = bracket
            return bracket

        with self._trees.pin() as pin:
            bracket = await self._try(turn, root, scan_before)
            progress.unscanned = bracket is None
            try:
                yield
            finally:
                if bracket:
                    self._trees.defer(lambda store: self._scan_after(store, bracket, progress, background))

    @asynccontextmanager
    async def around_writes(self, turn: Turn, root: Path, paths: Sequence[Path]) -> AsyncIterator[None]:
        """`paths` are real paths, in the workspace or not."""
        if not paths:
            yield
            return
        progress = self._turns.setdefault(turn, _Progress())
        names = [
            os.fsencode((it.relative_to(root) if it.is_relative_to(root) else it).as_posix()) for it in paths
        ]
        with self._trees.pin() as pin:
            finish = await self._try(
                turn, root, lambda store: self._look_before(store, turn, progress, root, names, pin)
            )
            try:
                yield
            finally:
                if finish:
                    self._trees.defer(finish)

    def record(self, store: TreeStore, turn: Turn, root: Path, changes: Sequence[Change]) -> None:
        store.records.add(turn, root, changes)
        self.disown(store, root, changes, but=turn)

    def disown(
        self, store: TreeStore, root: Path, changes: Sequence[Change], *, but: Turn | None = None
    ) -> None:
        """Keep these from being taken for the work of a command that is running."""
        folder = store.folder(root)
        if changes:
            self._disowned_at = time.monotonic_ns()
        for bracket in self._brackets.values():
            if bracket.turn != but:
                bracket.others.update({_spelled(folder.whole(it.path)): it.after for it in changes})

    async def finish(self, turn: Turn) -> list[str] | None:
        """For when a turn ends on this device: what to tell the user, or None if no tool of it wrote."""
        progress = self._turns.pop(turn, None)
        await self._trees.catch_up()
        return progress.notices if progress else None

    def _scan_after(
        self, store: TreeStore, bracket: _Bracket, progress: _Progress, background: list[int]
    ) -> None:
        scope = bracket.before.scope
        folder = store.folder(scope.root)
        del self._brackets[bracket.number]
        try:
            if os.path.lexists(scope.root):
                after = store.scanner.scan(scope)
            else:  # The command has removed the workspace itself.
                after = Scan(scope, Listing(), folders=set(), outside=set(), left_out={})
        except (OperitError, OSError) as error:
            progress.notices.append(f"What a command changed in {scope.root} can't be undone. {error}")
            store.running.end(bracket.number)
            return
        progress.latest = after.listing
        with store.database.transaction():
            changes = changes_between(bracket.before, after, folder)
            held_open = {
                _spelled(os.fsencode(it)) for it in files_being_written(background if changes else [])
            }
            own = []
            for change in changes:
                whole = _spelled(folder.whole(change.path))
                if change.path not in progress.background and whole not in held_open:
                    own.append(replace(change, before=bracket.others.get(whole, change.before)))
            self.record(store, bracket.turn, scope.root, [it for it in own if it.before != it.after])
            store.running.end(bracket.number)

    def _look_before(
        self, store: TreeStore, turn: Turn, progress: _Progress, root: Path, names: Sequence[bytes], pin: Pin
    ) -> Callable[[TreeStore], None]:
        """Returns what is to be done after the write."""
        folder = store.folder(root)
        size = 0
        for name in names:
            with suppress(OSError):
                size += os.lstat(folder.whole(name)).st_size
        require_room("a file's earlier version", size, store.database.path.parent, self._world)
        missing = {name: folder.with_new_folders(Change(name, None, None)).folders for name in names}
        # Durably, since the tool's own write is.
        with store.database.durable_transaction():
            found = {name: folder.look(name) for name in names}
            before = {name: it.version for name, it in found.items() if not it.unreadable}
            number = store.running.begin(turn, root, before)
        unsaved = {name: _stamp_at(folder.whole(name)) for name in found.keys() - before.keys()}
        pin.digests = {version.digest for version in before.values() if version}

        def look_after(store: TreeStore) -> None:
            with store.database.transaction():
                changes = [replace(it, folders=missing[it.path]) for it in changes_from(before, folder)]
                self.record(store, turn, root, changes)
                store.running.end(number)
            progress.notices += [
                f"The change to {shown(name)} can't be undone, since {found[name].obstacle}."
                for name, stamp in sorted(unsaved.items())
                if _stamp_at(folder.whole(name)) != stamp
            ]
            if progress.latest:
                # Whatever else differs before the next command is put down to a background command.
                progress.latest = progress.latest.after(changes)

        return look_after

    async def _try(self, turn: Turn, root: Path, work: Callable[[TreeStore], T]) -> T | None:
        try:
            return await self._trees.run(work)
        except OperitError as error:
            notices = self._turns.setdefault(turn, _Progress()).notices
            if error.code != Code.TOO_LARGE:
                notices[:] = [f"Some of this turn's changes in {root} can't be undone. {error}"]
                return None
            with suppress(OperitError):
                if await self._trees.run(lambda store: store.records.first_telling(turn.chat, root)):
                    notices.append(f"Undo here covers what file tools change, but not commands. {error}")
            return None


def _stamp_at(whole: bytes) -> Stamp | None:
    with suppress(OSError):
        return stamp_of(os.lstat(whole))
    return None


def _spelled(whole: bytes) -> bytes:
    """Windows has two separators and ignores letter case, so paths are compared in one spelling."""
    return os.path.normcase(whole)
