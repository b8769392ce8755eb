"""Which event ids a journal holds, for a writer that may be repeating itself."""

import zlib
from pathlib import Path

import msgspec

from operit.api.journals import Envelope
from operit.journal.lines import LogFile, payload_of, wrap
from operit.link.world import World

_IDS_PER_LINE = 4096
_INDEXES_IN_MEMORY = 8


class _Batch(msgspec.Struct):
    ids: list[str]
    start: int  # the part of the log that they cover
    end: int
    crc: int


class _Index(msgspec.Struct):
    ids: set[str] = set()
    end: int = 0


def index_path(log: LogFile) -> Path:
    return log.path.with_suffix(".seen")


class Deduplicator:
    """The log is the truth, and its index catches up only when asked: a plain append costs nothing.

    The methods block, and the caller holds the log's lock.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        self._indexes: dict[Path, _Index] = {}

    def seen(self, log: LogFile, event_id: str) -> bool:
        return event_id in self._current(log).ids

    def mark(self, log: LogFile, event_id: str) -> None:
        """Count an id as seen, whether or not the log holds it. Only the log's own survive a rebuild."""
        index = self._current(log)
        if event_id not in index.ids:
            self._extend(log, index, [event_id], index.end)

    def forget(self, log: LogFile) -> None:
        self._indexes.pop(log.path, None)
        index_path(log).unlink(missing_ok=True)

    def _current(self, log: LogFile) -> _Index:
        index = self._indexes.get(log.path) or _load(LogFile(index_path(log)))
        size = log.size()
        if index is None or index.end > size:
            self.forget(log)
            index = _Index()
        if log.path not in self._indexes and len(self._indexes) >= _INDEXES_IN_MEMORY:
            self._indexes.clear()
        self._indexes[log.path] = index
        if index.end < size:
            self._catch_up(log, index)
        return index

    def _catch_up(self, log: LogFile, index: _Index) -> None:
        while (page := log.read_from(index.end, _IDS_PER_LINE)).events:
            self._extend(log, index, [event.event_id for event in page.events], page.next)

    def _extend(self, log: LogFile, index: _Index, ids: list[str], end: int) -> None:
        batch = _Batch(ids, index.end, end, _crc(ids, end))
        LogFile(index_path(log)).append([wrap("seen", batch, str(len(index.ids)), self._world.now())])
        index.ids.update(ids)
        index.end = end


def _load(file: LogFile) -> _Index | None:
    """None if it is damaged."""
    index = _Index()
    for line in file.lines():
        batch = payload_of(line.content, _Batch) if isinstance(line.content, Envelope) else None
        if batch is None or batch.start > index.end or batch.crc != _crc(batch.ids, batch.end):
            return None
        index.ids.update(batch.ids)
        index.end = max(index.end, batch.end)
    return index


def _crc(ids: list[str], end: int) -> int:
    return zlib.crc32(msgspec.json.encode([ids, end]))
