"""Reading the operations that another node lacks, a bounded page at a time."""

from sqlite3 import Connection

import msgspec

from operit.link.codec import decode
from operit.store.operations import Clock, Operation

PAGE_OPERATIONS = 2048
PAGE_BYTES = 4 << 20
_SCAN_ROWS = 8 * PAGE_OPERATIONS  # headers looked at for one page, so skipping never hogs the reader


class Page(msgspec.Struct, frozen=True):
    operations: list[Operation]
    sizes: list[int]
    position: int  # the other node holds everything up to here once it has this page


def first_missing(db: Connection, theirs: Clock) -> int:
    """The position up to which a node with this clock holds everything."""
    (first,) = db.execute("SELECT coalesce(max(position), 0) + 1 FROM operations").fetchone()
    for log, sequence in db.execute("SELECT log, sequence FROM logs").fetchall():
        if (held := max(theirs.get(log, 0), 0)) < sequence:
            query = "SELECT position FROM operations WHERE log = ? AND sequence = ?"
            first = min(first, db.execute(query, (log, held + 1)).fetchone()[0])
    return int(first) - 1


def read_page(db: Connection, theirs: Clock, position: int, max_bytes: int = PAGE_BYTES) -> Page:
    """Order of arrival is a causal order, so each page can be applied as it comes."""
    operations: list[Operation] = []
    sizes: list[int] = []
    total = 0
    for row in db.execute(
        "SELECT position, log, sequence, stamp, after, scope, first_change, change_count, size, scope IN erased "
        "FROM operations WHERE position > ? ORDER BY position LIMIT ?",
        (position, _SCAN_ROWS),
    ):
        at, log, sequence, stamp, after, scope, first, count, size, erased = row
        if sequence > theirs.get(log, 0):
            if operations and (total + size > max_bytes or len(operations) == PAGE_OPERATIONS):
                break
            query = "SELECT kind, body FROM changes WHERE row >= ? AND row < ? ORDER BY row"
            changes = None if erased else db.execute(query, (first, first + count)).fetchall()
            operations.append(Operation(log, sequence, stamp, decode(after, Clock), scope, changes))
            sizes.append(size)
            total += size
        position = at
    return Page(operations, sizes, position)
