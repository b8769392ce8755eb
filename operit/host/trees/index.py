"""What the scanner remembers of each folder. It lasts across restarts, and is only a cache."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from operit.host.trees.contents import Stamp
from operit.host.trees.database import TreeDatabase
from operit.host.trees.listing import Listing
from operit.host.trees.versions import Version
from operit.link.codec import decode, encode
from operit.link.world import World

MAX_LOADED = 4  # folders whose index is in memory


class Seen(msgspec.Struct, frozen=True, gc=False):
    version: Version
    stamp: Stamp | None  # None if it can't be trusted to change with the file


class WalkedFolder(msgspec.Struct):
    """What a walk made of the entries of one folder."""

    rules: object  # all that decided which of them belong to the tree
    stamp: Stamp | None
    looked_at: int  # by `time.monotonic_ns`
    files: list[str] = []
    stamps: list[Stamp | None] = []  # of `files`
    size: int = 0
    folders: list[str] = []
    outside: dict[str, str] = {}  # with the reason, for those that git would have named


class Index(msgspec.Struct):
    """The files of one folder's latest scan."""

    id: int
    files: dict[str, Seen]
    listing: Listing
    folders: dict[str, WalkedFolder] = {}  # only in memory


class Indexes:
    def __init__(self, database: TreeDatabase, world: World) -> None:
        self._db = database
        self._world = world
        self._loaded: dict[Path, Index] = {}  # the least recently used is first

    def of(self, root: Path) -> Index:
        index = self._loaded.pop(root) if root in self._loaded else self._load(root)
        self._loaded[root] = index
        if len(self._loaded) > MAX_LOADED:
            del self._loaded[next(iter(self._loaded))]
        return index

    def update(self, index: Index, read: Callable[[], Mapping[str, Seen | None]]) -> None:
        """What `read` adds to the content store is committed together with what it returns."""
        with self._db.transaction():
            found = {path: seen for path, seen in read().items() if seen != index.files.get(path)}
            named = sorted((os.fsencode(path), seen) for path, seen in found.items())
            gone = [(index.id, path) for path, seen in named if not seen]
            self._db.execute_many("DELETE FROM files WHERE root = ? AND path = ?", gone)
            rows = ((index.id, path, *_columns(seen)) for path, seen in named if seen)
            self._db.execute_many("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", rows)
            self._db.execute("UPDATE roots SET used_at = ? WHERE id = ?", (self._world.now(), index.id))
        for path, seen in found.items():
            if seen:
                index.files[path] = seen
            else:
                del index.files[path]
        index.listing = index.listing.updated({path: seen.version if seen else None for path, seen in named})
        index.folders = {}

    def forget(self, root: Path) -> None:
        self._loaded.pop(root, None)
        path = (os.fsencode(root),)
        with self._db.transaction():
            self._db.execute("DELETE FROM files WHERE root = (SELECT id FROM roots WHERE path = ?)", path)
            self._db.execute("DELETE FROM roots WHERE path = ?", path)

    def _load(self, root: Path) -> Index:
        name = os.fsencode(root)
        self._db.execute(
            "INSERT INTO roots VALUES (NULL, ?, ?) ON CONFLICT (path) DO UPDATE SET used_at = excluded.used_at",
            (name, self._world.now()),
        )
        (number,) = self._db.execute("SELECT id FROM roots WHERE path = ?", (name,)).fetchall()[0]
        files, versions = {}, {}
        query = "SELECT path, digest, size, mode, stamp FROM files WHERE root = ?"
        for path, digest, size, mode, stamp in self._db.execute(query, (number,)):
            versions[path] = Version(digest, size, mode)
            files[os.fsdecode(path)] = Seen(versions[path], decode(stamp, Stamp | None))
        return Index(number, files, Listing().updated(versions))


def _columns(seen: Seen) -> tuple[bytes, int, int, bytes]:
    return seen.version.digest, seen.version.size, seen.version.mode, encode(seen.stamp)
