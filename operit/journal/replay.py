"""Reading journals through: to replay one, or to check them all."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path

from operit.api.journals import Envelope, Flaw, Verification
from operit.journal.disk import Disk
from operit.journal.lines import LogFile
from operit.link.errors import OperitError

MAX_LISTED_FLAWS = 200
_PAGE_EVENTS = 1024
_JOURNALS = ("sessions/*.jsonl", "tasks/*/*.log", "audit/**/*.jsonl")


class Replayer:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk

    async def replay(self, log: LogFile, emit: Callable[[Envelope], Awaitable[None]]) -> None:
        """Each event in the order written. Of several with one id, the first."""
        seen: set[str] = set()
        offset = 0
        while (page := await self._disk.run(partial(log.read_from, offset, _PAGE_EVENTS))).events:
            offset = page.next
            for event in page.events:
                if event.event_id not in seen:
                    seen.add(event.event_id)
                    await emit(event)

    async def verify(self) -> Verification:
        folder, tally = self._disk.folder, _Tally()
        paths = await self._disk.run(lambda: sorted(path for each in _JOURNALS for path in folder.glob(each)))
        for path in paths:
            await self._disk.run(partial(tally.check, path, path.relative_to(folder).as_posix()))
        return Verification(tally.ok, len(paths), tally.events, tally.flaw_count, tally.flaws)


class _Tally:
    def __init__(self) -> None:
        self.ok = True
        self.events = 0
        self.flaw_count = 0
        self.flaws: list[Flaw] = []

    def check(self, path: Path, name: str) -> None:
        for flaw in self._flaws_in(LogFile(path), name):
            self.ok &= flaw.kind == "torn"
            self.flaw_count += 1
            if len(self.flaws) < MAX_LISTED_FLAWS:
                self.flaws.append(flaw)

    def _flaws_in(self, log: LogFile, name: str) -> Iterator[Flaw]:
        seen: set[str] = set()
        end = 0
        try:
            size = log.size()  # taken first, so that what is appended meanwhile doesn't look torn
            for line in log.lines():
                end = line.end
                if isinstance(line.content, Envelope):
                    self.events += 1
                    if line.content.event_id in seen:
                        yield Flaw(name, line.offset, "duplicate", line.content.event_id[:80])
                    seen.add(line.content.event_id)
                elif line.content != "blank":
                    yield Flaw(name, line.offset, line.content)
            if end < size:
                yield Flaw(name, end, "torn")
        except (OSError, OperitError) as error:
            yield Flaw(name, end, "unreadable", str(error))
