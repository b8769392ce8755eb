"""Reading what happened on one node: its audit, and its session and task journals."""

import msgspec

from operit.link.methods import Call, Watch, method


class Envelope(msgspec.Struct, frozen=True):
    """One line of a journal."""

    v: int
    ts: str  # RFC 3339, in UTC
    event_id: str
    type: str
    payload: dict[str, object]


class EventPage(msgspec.Struct, frozen=True):
    events: list[Envelope]
    next: int  # the offset to read on from
    damaged: list[int] = []  # the offsets of the lines that were skipped


class Flaw(msgspec.Struct, frozen=True):
    path: str  # relative to the runtime folder
    offset: int
    # "torn" is a write that a crash or a full disk cut short, and is harmless.
    # The others are "damaged", "duplicate" and "unreadable".
    kind: str
    detail: str = ""


class Verification(msgspec.Struct, frozen=True):
    ok: bool  # there is no flaw but torn writes
    files: int
    events: int
    flaw_count: int
    flaws: list[Flaw]  # the first of them


@method("audit.query")
class QueryAudit(Call[list[Envelope]]):
    """The newest `limit` records that match, oldest first, with their details among the payload's fields."""

    chat: str | None = None
    type: str | None = None
    limit: int = 200


@method("journal.replay")
class ReplayJournal(Watch[Envelope]):
    """A session or a task from its start, in order and without duplicates."""

    id: str  # a task's id or a prefix of it, or a reference to a chat


@method("journal.verify")
class VerifyJournals(Call[Verification]):
    pass
