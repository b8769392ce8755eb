"""The methods that a device serves for the schedules that it holds."""

import shlex
from functools import partial
from typing import assert_never

import msgspec

from operit.agent.surroundings import Models
from operit.api.schedules import (
    AddedSchedule,
    AddOwnSchedule,
    ListOwnSchedules,
    NewSchedule,
    Schedule,
    SteerOwnSchedule,
    Verb,
)
from operit.api.wording import listed
from operit.host.permissions.settings import Permissions
from operit.journal.audit import Audit
from operit.link.dispatch import Context, handler
from operit.link.errors import Code, OperitError
from operit.link.world import World
from operit.routing.members import Members
from operit.schedules.records import Maker, Record
from operit.schedules.scheduler import Scheduler
from operit.schedules.timetable import Timetable
from operit.schedules.timing import read_timing

MAX_NAME_CHARACTERS = 60
MAX_PROMPT_CHARACTERS = 10_000
_NAMED_RULES = 5
_LAPSES = "A question that nobody answers within an hour is denied."
_WHAT_A_MODE_STOPS = {
    "read-only": "a run can read files, but can't change them, run commands or use the network.",
    "ask": f"commands, the network and files outside the workspace ask first. {_LAPSES}",
    "auto": "commands run in a sandbox. Leaving it, web fetches and files outside the workspace ask first. "
    + _LAPSES,
}


class OwnScheduleService(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    timetable: Timetable
    scheduler: Scheduler
    members: Members
    models: Models
    permissions: Permissions
    audit: Audit
    world: World

    @handler
    async def add(self, request: AddOwnSchedule, context: Context) -> AddedSchedule:
        new, now = request.schedule, self.world.now()
        check_text(new)
        record = Record(
            id=self.world.new_id(),
            name=new.name,
            prompt=new.prompt,
            timing=read_timing(new.cron, new.at, new.tz, now),
            maker=Maker(context.origin, request.requester or context.origin),
            agent=new.agent or None,
            project=new.project or None,
            since=now,
        )
        if not self.scheduler.has_right(record.maker):
            name = self.members.name_of(record.maker.requester)
            raise OperitError(Code.FORBIDDEN, f"{name} may not start turns, so it can't make a schedule.")
        self.timetable.check_room(record.name, self._device)
        warnings = [*await self._check_model(record), *self._permission_warnings(record.maker.requester)]
        await self.timetable.add(record, self._device)
        self._audit(record, "add", context)
        return AddedSchedule(self._view(record), warnings)

    @handler
    async def list_all(self, request: ListOwnSchedules, context: Context) -> list[Schedule]:
        return [self._view(record) for record in self.timetable.records]

    @handler
    async def steer(self, request: SteerOwnSchedule, context: Context) -> Schedule:
        record = self.timetable.named(request.name)
        if record is None:
            raise OperitError(
                Code.UNKNOWN_SCHEDULE,
                f"{self._device} has no schedule {request.name[:80]!r}. See `operit schedule list`.",
            )
        caller = Maker(context.origin, context.origin)
        match request.verb:
            case Verb.RUN:
                await self.scheduler.start(record.id, caller)
            case Verb.PAUSE:
                await self.timetable.change(record.id, Record.pause)
            case Verb.RESUME:
                # Whoever resumes the schedule of a member that has lost its right answers for it from then on.
                maker = record.maker if self.scheduler.has_right(record.maker) else caller
                await self.timetable.change(
                    record.id, partial(Record.resume, maker=maker, now=self.world.now())
                )
            case Verb.REMOVE:
                await self.timetable.remove(record.id)
            case _:
                assert_never(request.verb)
        self._audit(record, request.verb, context)
        return self._view(self.timetable.get(record.id) or record)

    @property
    def _device(self) -> str:
        return self.members.name_of(self.members.own_id)

    def _view(self, record: Record) -> Schedule:
        return record.view(self.members.own_id, self.world.now())

    async def _check_model(self, record: Record) -> list[str]:
        profile = await self.scheduler.runs.check(record)
        try:
            lender = await self.models.check(profile)
        except OperitError as error:
            raise OperitError(
                error.code, f"{self._device} can't reach the model, so the schedule was not added. {error}"
            ) from error
        if lender is None:
            return []
        return [
            f"{self._device} reaches the model through {lender}, so a run waits while {lender} is away. "
            f"To give {self._device} a key of its own, run `operit model key {profile.name}` there."
        ]

    def _permission_warnings(self, requester: str) -> list[str]:
        policy, device = self.permissions.policy, self._device
        warnings = []
        mode = "auto" if policy.auto else policy.mode
        if stopped := _WHAT_A_MODE_STOPS.get(mode):
            warnings.append(f"{device} is in {mode} mode: {stopped}")
        if policy.mode not in ("allow", "read-only"):
            rule = "'unsandboxed(COMMAND)'" if policy.auto else "RULE"
            warnings[-1] += f" To let a command through, run `operit permissions allow {rule}` there."
            if not self.permissions.lets_answer(requester, is_admin=self.members.is_admin(requester)):
                name = self.members.name_of(requester)
                warnings.append(
                    f"{name} may not answer {device}'s questions. "
                    f"To change that, run `operit permissions trust {shlex.quote(name)}` there."
                )
        if policy.deny:
            warnings.append(f"{device} denies: {listed(policy.deny, _NAMED_RULES)}.")
        return warnings

    def _audit(self, record: Record, change: str, context: Context) -> None:
        # Not by name, which a model may have taken from a chat.
        self.audit.record(
            "schedule_changed",
            actor=context.origin,
            previous_hop=context.previous_hop,
            trace_id=record.id,
            result=str(change),
        )


def check_text(new: NewSchedule) -> None:
    name = new.name
    if not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable() and name == name.strip()):
        raise OperitError(
            Code.BAD_NAME,
            f"A schedule's name is 1 to {MAX_NAME_CHARACTERS} printable characters, with no space at "
            "either end. Choose another.",
        )
    if not new.prompt.strip() or len(new.prompt) > MAX_PROMPT_CHARACTERS:
        raise OperitError(
            Code.BAD_VALUE,
            f"A schedule's prompt holds 1 to {MAX_PROMPT_CHARACTERS:,} characters. For more, have it read a file.",
        )
