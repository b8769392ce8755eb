"""What steers a turn from outside (queued messages, cancels), and this node's record of what it has started."""

from sqlite3 import Connection

import msgspec

from operit.api.messages import Message
from operit.data.entries import Id
from operit.link.codec import decode
from operit.store.domain import Change, Domain, Source, fingerprint


class Queued(Change, frozen=True):
    kind = "turn.queued"

    chat: Id
    id: Id
    turn: Id  # the one that was running
    message: Message


class Cancelled(Change, frozen=True):
    """Stops the turn wherever it runs, under any version."""

    kind = "turn.cancelled"

    chat: Id
    turn: Id


class Continuation(msgspec.Struct, frozen=True):
    """A chat and a Binding version: one stretch of a turn, on one node. It never syncs."""

    chat: str
    turn: str
    generation: int
    operation_id: str
    running: bool = True

    @property
    def version(self) -> tuple[int, str]:
        return self.generation, self.operation_id


def waiting_messages(db: Connection, chat: str) -> list[Queued]:
    rows = db.execute(
        "SELECT body FROM queued JOIN changes USING (row) WHERE chat = ? AND NOT delivered ORDER BY stamp, id",
        (chat,),
    )
    return [decode(body, Queued) for (body,) in rows]


def turn_of_request(db: Connection, chat: str, request_id: str) -> str | None:
    """The turn that a send or resume began or was queued in, if it has been accepted."""
    found = db.execute(
        "SELECT turn FROM entries WHERE chat = ?1 AND id = ?2 "
        "UNION SELECT turn FROM queued WHERE chat = ?1 AND id = ?2",
        (chat, request_id),
    ).fetchone()
    return str(found[0]) if found else None


def is_cancelled(db: Connection, chat: str, turn: str) -> bool:
    query = "SELECT 1 FROM cancelled WHERE chat = ? AND turn = ?"
    return db.execute(query, (chat, turn)).fetchone() is not None


def last_continuation(db: Connection, chat: str) -> Continuation | None:
    found = db.execute("SELECT * FROM continuations WHERE chat = ?", (chat,)).fetchone()
    return found and Continuation(*found)


def running_continuations(db: Connection) -> list[Continuation]:
    return [Continuation(*row) for row in db.execute("SELECT * FROM continuations WHERE running")]


def save_continuation(db: Connection, continuation: Continuation) -> None:
    """One that lost the Binding can end after its successor has begun."""
    latest = last_continuation(db, continuation.chat)
    if latest is None or latest.version <= continuation.version:
        db.execute("REPLACE INTO continuations VALUES (?, ?, ?, ?, ?)", msgspec.structs.astuple(continuation))


def _apply_queued(db: Connection, queued: Queued, source: Source) -> None:
    row = (queued.chat, queued.id, queued.turn, source.row, source.stamp)
    db.execute("INSERT OR IGNORE INTO queued VALUES (?, ?, ?, ?, ?, 0)", row)


def _apply_cancelled(db: Connection, cancelled: Cancelled, source: Source) -> None:
    db.execute("INSERT OR IGNORE INTO cancelled VALUES (?, ?)", (cancelled.chat, cancelled.turn))


TURNS = Domain(
    schema="""
    CREATE TABLE IF NOT EXISTS queued (
        chat TEXT, id TEXT, turn TEXT, row INTEGER, stamp INTEGER, delivered INTEGER, PRIMARY KEY (chat, id)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS cancelled (chat TEXT, turn TEXT, PRIMARY KEY (chat, turn)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS continuations (
        chat TEXT PRIMARY KEY, turn TEXT, generation INTEGER, operation_id TEXT, running INTEGER
    ) WITHOUT ROWID
    """,
    appliers={Queued: _apply_queued, Cancelled: _apply_cancelled},
    fingerprints=lambda db: (
        fingerprint(key.encode())
        for (key,) in db.execute(
            "SELECT 'q' || id FROM queued WHERE NOT delivered UNION SELECT turn FROM cancelled"
        )
    ),
    erase=tuple(
        f"DELETE FROM {table} WHERE chat = :scope" for table in ("queued", "cancelled", "continuations")
    ),
)
