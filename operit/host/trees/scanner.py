"""Reading a folder as a tree, at the cost of one `stat` for each file that hasn't changed.

A file's stamp stands for its content only if the clock had moved on when it was read.
So a file that is as new as the scan is remembered with no stamp, and is read again.

The walk comes first and reads no file, so a tree over the limit is refused quickly.
"""

import os
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from operit.host.trees.contents import Contents, Stamp, Unreadable, stamp_of
from operit.host.trees.database import TreeDatabase
from operit.host.trees.index import Indexes, Seen
from operit.host.trees.listing import Listing
from operit.host.trees.versions import Version
from operit.host.trees.walking import Scope, Walk, trusted
from operit.link.world import World
from operit.store.room import require_room


class Scan(msgspec.Struct, frozen=True):
    """A tree at one moment. The content store has all that it lists."""

    scope: Scope
    listing: Listing
    folders: set[bytes]  # those that were entered
    outside: set[bytes]  # the files and folders that are there, but no part of the tree
    left_out: dict[bytes, str]  # those of `outside` that git would have named, and why


class Scanner:
    def __init__(self, database: TreeDatabase, contents: Contents, indexes: Indexes, world: World) -> None:
        self._db = database
        self._contents = contents
        self._indexes = indexes
        self._world = world

    def scan(self, scope: Scope, as_of: int | None = None) -> Scan:
        """Raises TOO_LARGE for a tree over the limit, and DISK_FULL if it can't be saved.

        It sees each change made before `as_of`, a `time.monotonic_ns` that is by default now. So it
        skips the folders that another scan has looked at since then.
        """
        index = self._indexes.of(scope.root)
        walk = Walk(scope, index, as_of or time.monotonic_ns())
        walk.run()
        if size := sum(status.st_size for status in walk.stale.values()):
            require_room(f"a record of {scope.root}", size, self._db.path.parent, self._world)
        gone = walk.gone()
        if walk.stale or gone:
            self._indexes.update(index, lambda: dict.fromkeys(gone) | self._read(walk))
        index.folders = walk.folders
        folders = {os.fsencode(prefix[:-1]) for prefix in walk.folders}
        outside = {os.fsencode(path): why for path, why in walk.outside.items()}
        left_out = {path: why for path, why in outside.items() if why}
        return Scan(scope, index.listing, folders, set(outside), left_out)

    def adopt(self, root: Path, written: Mapping[bytes, tuple[Version, Stamp]], until: int) -> None:
        """Take files as read that were written where, until then, nobody else could reach them."""
        found = {os.fsdecode(path): Seen(it, trusted(stamp, until)) for path, (it, stamp) in written.items()}
        self._indexes.update(self._indexes.of(root), lambda: found)

    def _read(self, walk: Walk) -> dict[str, Seen | None]:
        found: dict[str, Seen | None] = {}
        for path, status in walk.stale.items():
            try:
                version = self._contents.add_file(os.fsencode(walk.top + path), status)
                found[path] = Seen(version, trusted(stamp_of(status), walk.began))
            except Unreadable as error:
                found[path] = None
                walk.drop(path, str(error))
        return found
