"""Finding which files are in a tree, and which of those must be read. It reads none.

A walk runs before and after every command, so an unchanged folder must cost no more than
a `stat` for itself and for each of its files. Its own stamp says that it has the same
names, so what was made of them last time still holds, if the rules are the same too.
"""

import os
import stat
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from operit.host.ignores.rules import Ignores, IgnoreText
from operit.host.permissions.screen import Screen
from operit.host.platform.entries import examining, is_plain_folder
from operit.host.trees.contents import Stamp, stamp_of
from operit.host.trees.index import Index, WalkedFolder
from operit.host.trees.names import is_like_git
from operit.host.trees.placing import DRAFT_PREFIX
from operit.host.trees.versions import MAX_TREE_BYTES, MAX_TREE_FILES
from operit.link.errors import Code, OperitError

_TICK_NS = 30_000_000  # more than a tick of any usual disk's clock
_COARSE_TICK_NS = 2_000_000_000  # of a disk that keeps whole seconds, or FAT's two
_SECOND_NS = 1_000_000_000
WITHHELD = {"secret": "looks like a secret", "denied": "is denied by a rule"}


class Scope(msgspec.Struct, frozen=True):
    """A folder, and what decides which of its files are its tree."""

    root: Path
    screen: Screen
    variables: Mapping[str, str]  # in which git finds the user's settings
    # For a working copy. What is above it has no say in it, and what is above its original does.
    outer_rules: Sequence[IgnoreText] | None = None

    def ignores(self) -> Ignores:
        if self.outer_rules is None:
            return Ignores.at(self.root, self.variables)
        return Ignores.apart(self.root, self.variables, self.outer_rules)


def trusted(stamp: Stamp, looked_at: int) -> Stamp | None:
    """None if it is so new that a second write, in the same tick, could have left it as it is."""
    changed_at = max(stamp[:2])
    tick = _TICK_NS if changed_at % _SECOND_NS else _COARSE_TICK_NS
    return stamp if changed_at + tick < looked_at else None


class Walk:
    def __init__(self, scope: Scope, index: Index, as_of: int) -> None:
        self.began = time.time_ns()  # files are stamped by the real clock, whatever `World` says
        self.top = os.path.join(scope.root, "")
        self.folders: dict[str, WalkedFolder] = {}  # by path, with a "/" after it
        self.stale: dict[str, os.stat_result] = {}
        self.outside: dict[str, str] = {}  # as in `WalkedFolder`, but by path
        self._scope = scope
        self._index = index
        self._as_of = as_of
        self._files = 0
        self._bytes = 0

    def run(self) -> None:
        waiting = [("", self._scope.ignores())]
        while waiting:
            prefix, ignores = waiting.pop()
            try:
                folder = self.folders[prefix] = self._enter(prefix, ignores)
            except OSError as error:
                if not prefix:
                    raise
                self.outside[prefix[:-1]] = f"could not be read ({error.strerror})"
                continue
            waiting += [(f"{prefix}{name}/", ignores.below(name)) for name in folder.folders]
            self.outside |= {prefix + name: why for name, why in folder.outside.items()}
            self._files += len(folder.files)
            self._bytes += folder.size
            self._check_limits(prefix, folder)

    def gone(self) -> set[str]:
        """The paths that the index has, and the tree no longer."""
        known = self._index.files
        if self._files - sum(path not in known for path in self.stale) == len(known):
            return set()
        return known.keys() - {prefix + name for prefix, it in self.folders.items() for name in it.files}

    def drop(self, path: str, why: str) -> None:
        """For a file that could not be read. The next walk looks at its folder afresh."""
        self.folders[path[: path.rfind("/") + 1]].stamp = None
        if os.path.lexists(self.top + path):
            self.outside[path] = why

    def _enter(self, prefix: str, ignores: Ignores) -> WalkedFolder:
        rules = ignores.files, ignores.repository, ignores.is_ignored, self._scope.screen
        earlier = self._index.folders.get(prefix)
        if earlier and earlier.rules != rules:
            earlier = None
        if earlier and earlier.stamp and earlier.looked_at > self._as_of:
            return earlier
        path, now = self.top + prefix[:-1] if prefix else str(self._scope.root), time.monotonic_ns()
        with examining(path) as lstat:
            stamp = stamp_of(lstat("."))
            if earlier and earlier.stamp == stamp:
                with suppress(FileNotFoundError):
                    if list(map(stamp_of, map(lstat, earlier.files))) == earlier.stamps:
                        earlier.looked_at = now
                        return earlier
            folder = WalkedFolder(rules, trusted(stamp, self.began), now)
            admitted = set(earlier.files if earlier else ())
            with os.scandir(path) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        self._classify(entry, prefix, folder, ignores, lstat, admitted)
                    if len(folder.files) > MAX_TREE_FILES:
                        break
        return folder

    def _classify(
        self,
        entry: os.DirEntry[str],
        prefix: str,
        folder: WalkedFolder,
        ignores: Ignores,
        lstat: Callable[[str], os.stat_result],
        admitted: set[str],
    ) -> None:
        name, is_folder = entry.name, entry.is_dir(follow_symlinks=False)
        if is_folder or name not in admitted:
            why = self._exclusion(prefix, name, is_folder, ignores)
            if why is not None:
                folder.outside[name] = why
                return
        status = lstat(name)
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            stamp, seen = stamp_of(status), self._index.files.get(prefix + name)
            if seen and seen.stamp == stamp:
                folder.stamps.append(seen.stamp)
            else:
                folder.stamps.append(trusted(stamp, self.began))
                self.stale[prefix + name] = status
            folder.files.append(name)
            folder.size += status.st_size
        elif is_plain_folder(status):
            folder.folders.append(name)
        else:
            folder.outside[name] = ""

    def _exclusion(self, prefix: str, name: str, is_folder: bool, ignores: Ignores) -> str | None:
        """None if it belongs to the tree."""
        if name.startswith(DRAFT_PREFIX) or is_like_git(name) or ignores.hides(name, is_folder):
            return ""
        screen, whole = self._scope.screen, self.top + prefix + name
        withheld = ("denied" if screen.denies(whole) else None) if is_folder else screen.withholds(whole)
        return WITHHELD[withheld] if withheld else None

    def _check_limits(self, prefix: str, folder: WalkedFolder) -> None:
        if self._bytes > MAX_TREE_BYTES:
            sizes = {prefix + name: self._size_of(prefix + name) for name in folder.files}
            limit, place = f"{MAX_TREE_BYTES >> 30} GiB", max(sizes, key=sizes.__getitem__)
        elif max(self._files, len(self.folders)) > MAX_TREE_FILES:
            limit, place = f"{MAX_TREE_FILES:,} files", prefix or "."
        else:
            return
        raise OperitError(
            Code.TOO_LARGE,
            f"{self._scope.root} holds over {limit}, a limit that was passed at {place!r}. "
            "Name data and builds in .gitignore, or use a smaller folder as the project.",
        )

    def _size_of(self, path: str) -> int:
        return self.stale[path].st_size if path in self.stale else self._index.files[path].version.size
