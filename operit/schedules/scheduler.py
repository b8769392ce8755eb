"""The actor that starts this device's schedules when they are due, and records how their runs end.

A run is recorded before it starts, so a crash in between loses it and never doubles it.

One sleep until the next occurrence would miss it: Trio's clock stands still while the machine is suspended,
and knows nothing of a clock that is set. Polling would cost an idle node. But `Wakes` looks at both clocks
anyway, for the links, so its signal ends the sleep. A clock set back only makes the sleep end early.
"""

import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import trio
from msgspec.structs import replace

from operit.access.peers import WAKE_GRACE_SECONDS
from operit.access.wakes import Wakes
from operit.agent.surroundings import Models
from operit.api.activity import LISTENERS_UP_SECONDS, TellOfSchedule
from operit.api.rights import EXECUTE
from operit.api.schedules import ScheduleRun
from operit.data.entries import Finished
from operit.link.actors import Answer, Inbox
from operit.link.errors import Code, OperitError
from operit.link.signal import wait_for_any
from operit.link.world import World
from operit.routing.members import Members
from operit.schedules.records import FAILURES, Maker, Record
from operit.schedules.runs import Runs
from operit.schedules.timetable import Timetable

MAX_REASON_CHARACTERS = 300
_LONGEST_SLEEP_SECONDS = 3600  # steps of the clock that are too small for `Wakes` can add up
_CATCH_UP_SECONDS = 120
_NEWS_SECONDS = 24 * 3600
_RETRY_SECONDS = 10
_MODEL_RETRY_SECONDS = 2

log = logging.getLogger(__name__)


class Start(msgspec.Struct, frozen=True):
    schedule: str
    asked_by: Maker | None  # None to start the occurrence that is due, if one still is
    answer: Answer[None]


class Scheduler(msgspec.Struct, frozen=True, kw_only=True):
    timetable: Timetable
    runs: Runs
    members: Members
    models: Models
    wakes: Wakes
    catch_up: Callable[[], Awaitable[None]]
    runtime: Path
    world: World
    _inbox: Inbox[Start] = msgspec.field(default_factory=Inbox)
    _listeners_up_at: float = msgspec.field(
        default_factory=lambda: trio.current_time() + LISTENERS_UP_SECONDS
    )

    async def start(self, schedule: str, asked_by: Maker | None) -> None:
        await self._inbox.ask(partial(Start, schedule, asked_by))

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        await self.timetable.settle_restore(self.runtime, self.world)
        async with trio.open_nursery() as nursery:
            with self._inbox:
                for record in self.timetable.records:
                    if record.last and record.is_running:
                        nursery.start_soon(partial(self._follow, record, record.last, was_watched=False))
                nursery.start_soon(self._keep_time)
                nursery.start_soon(self._watch_rights, nursery)
                task_status.started()
                async for start in self._inbox:
                    with start.answer:
                        await self._start(start, nursery)
                        start.answer.give(None)

    def has_right(self, maker: Maker) -> bool:
        return all(self.members.policy.can(node, EXECUTE) for node in (maker.node_id, maker.requester))

    async def _keep_time(self) -> None:
        while True:
            changes = self.timetable.changed.next(), self.wakes.woke_at.next(), self.members.changed.next()
            now = self.world.now()
            waiting = [it for it in self.timetable.records if self.has_right(it.maker) and not it.is_running]
            times = {record: record.next_at(now) or math.inf for record in waiting}
            if due := [record for record, at in times.items() if at <= now]:
                await self._start_due(due)
                continue
            with trio.move_on_after(min([now + _LONGEST_SLEEP_SECONDS, *times.values()]) - now):
                await wait_for_any(*changes)

    async def _start_due(self, due: list[Record]) -> None:
        await self._get_ready(due[0])
        try:
            for record in due:
                await self.start(record.id, None)
        except OperitError as error:
            log.warning("Could not start a schedule. %s", error)
            await trio.sleep(_RETRY_SECONDS)

    async def _get_ready(self, record: Record) -> None:
        """Just after a start or a wake the network may be down, and this folder may be an old copy."""
        members = self.members

        def reaches_all() -> bool:
            return all(map(members.reaches, filter(members.policy.stores, members.policy.members)))

        grace_ends = self.wakes.look() + WAKE_GRACE_SECONDS
        with trio.move_on_at(grace_ends):
            await members.changed.until(reaches_all)
            while await self._lacks_model(record):  # noqa: ASYNC110 (nothing says that the network is up)
                await trio.sleep(_MODEL_RETRY_SECONDS)
        with trio.move_on_after(_CATCH_UP_SECONDS):
            await self.catch_up()

    async def _lacks_model(self, record: Record) -> bool:
        try:
            await self.models.check(await self.runs.check(record))
        except OperitError as error:
            return error.code == Code.MODEL_UNREACHABLE
        return False

    async def _start(self, start: Start, nursery: trio.Nursery) -> None:
        record, now = self.timetable.get(start.schedule), self.world.now()
        if record is None:
            return
        if start.asked_by and record.is_running:
            raise OperitError(
                Code.BUSY, f"{record.name!r} is running. Wait for it, or stop it with `operit chat cancel`."
            )
        occurrence = None if start.asked_by else record.due(now)
        if not (start.asked_by or (occurrence and self.has_right(record.maker))):
            return
        chat = self.world.new_id() if occurrence is None else record.chat_for(occurrence)
        started = await self.timetable.change(record.id, lambda it: it.started(chat, occurrence, now))
        if started is None or started.last is None:
            return
        try:
            earlier = await self.runs.begin(record, chat, occurrence, start.asked_by or record.maker)
        except OperitError as error:
            failed = _ended(replace(started.last, chat_id=None), Finished("failed", reason=error.message))
            # Whoever hears of the failure may try again at once, and must not find it still running.
            await nursery.start(partial(self._finish, record, failed, announce=not start.asked_by))
            if start.asked_by:
                raise
            return
        if earlier:
            nursery.start_soon(partial(self._finish, record, _ended(started.last, earlier), announce=False))
        else:
            nursery.start_soon(partial(self._follow, record, started.last, was_watched=True))

    async def _follow(self, record: Record, run: ScheduleRun, *, was_watched: bool) -> None:
        """The notifier tells of a turn's end itself, unless that came before it was there to see it."""
        assert run.chat_id
        await self._finish(record, _ended(run, await self.runs.ending(run.chat_id)), announce=not was_watched)

    async def _finish(
        self,
        record: Record,
        run: ScheduleRun,
        *,
        announce: bool,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """It counts as started after its first try to record the end, so that a bad disk holds up nobody."""
        while True:
            before = self.timetable.get(record.id)
            try:
                after = await self.timetable.change(record.id, lambda it: it.ended(run))
                break
            except OperitError as error:
                log.warning("Could not record the end of a schedule's run. %s", error)
            finally:
                task_status.started()
                task_status = trio.TASK_STATUS_IGNORED
            await trio.sleep(_RETRY_SECONDS)
        chat = run.chat_id or ""
        if before and after and after.pause_reason and not before.paused:
            detail = f"{after.pause_reason} {run.reason}"
            await self._tell(TellOfSchedule(record.name, "paused", detail, chat), record.maker)
        elif announce and run.status in FAILURES:
            await self._tell(TellOfSchedule(record.name, "failed", run.reason, chat), record.maker)

    async def _watch_rights(self, nursery: trio.Nursery) -> None:
        while True:
            change = self.members.changed.next()
            try:
                await self._pause_unentitled(nursery)
                await change.wait()
            except OperitError as error:
                log.warning("Could not pause a schedule. %s", error)
                await trio.sleep(_RETRY_SECONDS)

    async def _pause_unentitled(self, nursery: trio.Nursery) -> None:
        for record in self.timetable.records:
            if not (record.paused or self.has_right(record.maker)):
                maker = record.maker
                lost = maker.requester if self.members.policy.can(maker.node_id, EXECUTE) else maker.node_id
                reason = f"It was made by {self.members.name_of(lost)}, which may no longer start turns."
                await self.timetable.change(record.id, partial(Record.pause, reason=reason))
                nursery.start_soon(self._tell, TellOfSchedule(record.name, "paused", reason), None)

    async def _tell(self, news: TellOfSchedule, maker: Maker | None) -> None:
        """This device's user, and the maker's as soon as that can be reached."""
        await trio.sleep_until(self._listeners_up_at)
        node_ids = [self.members.own_id, *([maker.requester] if maker else [])]
        with trio.move_on_after(_NEWS_SECONDS):
            for node_id in dict.fromkeys(node_ids):
                await self.members.changed.until(partial(self.members.reaches, node_id))
                with suppress(OperitError):  # `schedule list` still shows it
                    await self.members.caller(node_id).call(news)


def _ended(run: ScheduleRun, ending: Finished) -> ScheduleRun:
    return replace(run, status=ending.status, reason=(ending.reason or "")[:MAX_REASON_CHARACTERS])
