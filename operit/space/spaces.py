"""The control logs that this node holds, and the one Space that it is in.

Only this node's own replay changes that: it follows a merge, or finds itself excluded and starts anew.
"""

import logging
from collections.abc import Container, Sequence

import trio

from operit.access.keys import DeviceKey, Signed
from operit.api.rights import MANAGE
from operit.journal.audit import Audit
from operit.link.codec import encode
from operit.link.errors import Code, OperitError
from operit.link.signal import Latest, Signal
from operit.link.world import World
from operit.space import commands
from operit.space.commands import Command, Profile
from operit.space.log import ControlEntry, ControlLog, operation_id, sign, verify
from operit.space.policy import Policy
from operit.space.stale_members import is_stale_member
from operit.space.stored import StoredLogs, incomplete_log
from operit.store.local import OPERATIONS, ControlStore, LocalValue

RESETTLE_SECONDS = 5
DISK_ERRORS = (Code.DISK_FULL, Code.STORAGE_ERROR)
_DEPARTURES = (commands.Depart, commands.Remove, commands.Merge)

log = logging.getLogger(__name__)


class Spaces:
    def __init__(
        self, key: DeviceKey, profile: Profile, control: ControlStore, audit: Audit, world: World
    ) -> None:
        """Call `settle` before anything else."""
        self.own_id = key.node_id
        self._space_id = LocalValue[str](control, "space", str, "")
        self._stored = StoredLogs(control.shelf(OPERATIONS), self._space_id.value)
        self.logs = self._stored.logs
        self.current = Latest(Policy(""))
        self.changed = Signal()  # for any log, not only the current one
        self._key = key
        self._profile = profile
        self._control = control
        self._audit = audit
        self._world = world
        self._writing = trio.StrictFIFOLock()
        self._unsettled = Latest(False)  # something is logged that has yet to be acted on

    @property
    def policy(self) -> Policy:
        return self.current.value

    def name_of(self, node_id: str) -> str:
        known = (each for each in self._policies() if node_id in each.members or node_id in each.former)
        return next(known, self.policy).name_of(node_id)

    def was_ever_member(self, node_id: str) -> bool:
        return any(node_id in each.members or node_id in each.former for each in self._policies())

    def merge_trail(self) -> list[str]:
        """The Spaces that this node has been merged on into, as far as the logs held can tell."""
        trail = [self._space_id.value]
        while (held := self.logs.get(trail[-1])) and (into := held.policy.destination_of(self.own_id)):
            if into in trail:
                break  # crossed merges, of which one side is still unheard
            trail.append(into)
        return trail[1:]

    def is_stale_member_of(self, other: ControlLog) -> bool:
        return is_stale_member(self.own_id, other, self.logs, [self._space_id.value, *self.merge_trail()])

    async def settle(self) -> None:
        async with self._writing:
            await self._settle()

    async def keep_settled(self) -> None:
        """Finish what a failing disk, or a caller that went away, has left half done."""
        while True:
            await self._unsettled.until(lambda: self._unsettled.value)
            await trio.sleep(RESETTLE_SECONDS)
            try:
                if self._unsettled.value:
                    await self.settle()
            except OperitError as error:
                log.warning("Could not act on the Space's log: %s", error)

    async def write(self, command: Command, space_id: str | None = None) -> None:
        """Validate, sign and log. A refusal logs nothing."""
        async with self._writing:
            await self._write(space_id or self._space_id.value, command)
            await self._settle()

    async def leave(self, *, even_if_full: bool = False) -> None:
        """A log that is full can't record the leave, and starting anew is the only way out of one."""
        async with self._writing:
            try:
                await self._depart()
            except OperitError as error:
                if not (even_if_full and error.code == Code.CONTROL_LOG_FULL):
                    raise
            await self._found()
            await self._settle()

    async def merge_into(self, target: str, applied: Container[str]) -> None:
        """Take this Space's members along to one that has admitted them."""
        async with self._writing:
            source = self.logs[self._space_id.value].policy
            # Those who have just come from there are left out: that is how replay sees that two merges cross.
            admitted = tuple(
                node
                for node, member in source.members.items()
                if node in self.logs[target].policy.members
                and (node in applied or member.came_from != target)
            )
            if source.can(self.own_id, MANAGE):
                await self._write(source.space_id, commands.Merge(target, admitted))
            else:
                await self._depart()
                await self._space_id.set(target)
            await self._settle()

    async def absorb(
        self, space_id: str, operations: Sequence[Signed], sender: str, *, only_if_stale: bool = False
    ) -> None:
        """Add a peer's operations. From one that isn't a member, only proofs of departure count, and its
        own void admission, which is what entitles it to hear why, and what others did that made it void.
        """
        async with self._writing:
            held = self.logs.get(space_id, ControlLog(space_id))
            trial = held.copy()
            operations = [*operations, *self._stored.stranded(space_id)]
            problems = await self._world.run_blocking(lambda: _add_valid(trial, operations))
            if only_if_stale and not self.is_stale_member_of(trial):
                return
            new = [entry for entry in trial.entries.values() if entry.id not in held.entries]
            # A member is heard even if what it brings voids its own admission, or the two could never agree.
            if not (held.policy.includes(sender) or trial.policy.includes(sender)):
                offered = len(new)
                proofs = [
                    each.id
                    for each in new
                    if _is_departure(each) or each.admits(sender) or (each.revokes and each.author != sender)
                ]
                new = [entry for entry in trial.with_ancestors(proofs) if entry.id not in held.entries]
                if len(new) < offered:
                    problems.append(OperitError(Code.NOT_A_MEMBER, "Its sender is not a member."))
                trial = held.copy()
                await self._world.run_blocking(lambda: _add_valid(trial, [entry.signed for entry in new]))
            for problem in problems + [entry.rejection for entry in new if entry.rejection]:
                self._audit.record("control_rejected", previous_hop=sender, reason=problem.code)
            if new:
                await self._keep(trial, new)
                self._report_void(held, trial)
                with trio.CancelScope(shield=True):
                    await self._heed_pardon(held, trial)
                await self._settle()

    def _policies(self) -> list[Policy]:
        return [self.policy, *(each.policy for each in reversed(self.logs.values()))]

    async def _write(self, space_id: str, command: Command) -> None:
        if self._stored.lacking(space_id):
            raise incomplete_log()
        trial = self.logs[space_id].copy()
        entry = trial.add(sign(self._key, space_id, trial.heads[:1024], self._world.now(), command))
        if entry.command is None:
            raise OperitError(
                Code.BAD_REQUEST,
                "A name must be one line of 1 to 64 characters, and a role's name up to 32 lower-case "
                "letters, digits, '-' and '_'.",
            )
        if entry.rejection:
            raise entry.rejection
        verify(entry.signed)
        await self._keep(trial, [entry])

    async def _keep(self, grown: ControlLog, entries: Sequence[ControlEntry]) -> None:
        await self._control.put(OPERATIONS, {entry.id: encode(entry.signed) for entry in entries})
        self.logs[grown.space_id] = grown
        self._unsettled.publish(True)

    async def _heed_pardon(self, old: ControlLog, new: ControlLog) -> None:
        """What took this node out of a Space has turned out void, so the others there count it in again."""
        gone = old.policy.former.get(self.own_id)
        if not gone or self.own_id not in new.policy.members or new.space_id == self._space_id.value:
            return
        if gone.departure not in new.void():
            return  # it has been admitted anew
        try:
            # Never back out of a merge: any old admin of that Space could void it, however long after.
            if gone.moved_to is None and len(self.policy.members) == 1:
                await self._space_id.set(new.space_id)
            else:
                await self._write(new.space_id, commands.Depart())
        except OperitError as error:
            log.warning("Could not settle this device's place in the Space %r: %s", new.policy.name, error)

    async def _depart(self) -> None:
        if self.own_id in self.logs[self._space_id.value].policy.members:
            await self._write(self._space_id.value, commands.Depart())

    async def _found(self) -> None:
        founding = commands.Found(self._profile, self._world.new_id())
        signed = sign(self._key, "", (), self._world.now(), founding)
        fresh = ControlLog(operation_id(signed))
        await self._keep(fresh, [fresh.add(signed)])
        await self._space_id.set(fresh.space_id)

    async def _settle(self) -> None:
        """Do what the logs now ask of this node, and publish the result.

        It is shielded: the operations are on disk by now, and nothing else would come back to finish.
        """
        if self._stored.lacking(self._space_id.value):
            log.warning("%s", incomplete_log())
            self._publish(self._stored.policy_alone(self._space_id.value, self.own_id, self._profile))
            self._unsettled.publish(False)
            return
        with trio.CancelScope(shield=True):
            *earlier, last_id = self._space_id.value, *self.merge_trail()
            last = self.logs.get(last_id)
            if last and earlier and not last.policy.includes(self.own_id):
                # A log kept from an earlier stay there says nothing, until it has the merge's admission.
                last = last if _has_admitted(last, self.own_id, earlier[-1]) else None
            if last and self.own_id in last.policy.members:
                await self._space_id.set(last.space_id)
            elif not self._space_id.value or (last and not last.policy.includes(self.own_id)):
                await self._found()
            current = self.logs[self._space_id.value]
            failure = None
            if self.own_id in current.policy.members:
                failure = await self._do_duties(current.policy)
                self._publish(self.logs[current.space_id].policy)
            else:  # merged away, into a Space whose log hasn't come yet
                self._publish(current.unsettled().settled(with_merges=False))
            self._unsettled.publish(failure in DISK_ERRORS)

    async def _do_duties(self, policy: Policy) -> str | None:
        """Returns the code of what stopped it, if anything did."""
        duties: list[Command] = []
        logged = policy.members[self.own_id].profile
        if len(policy.members) == 1 and policy.name == logged.name != self._profile.name:
            duties.append(commands.Rename(self._profile.name))  # it was only ever named after the device
        if logged != self._profile:
            duties.append(commands.SetProfile(self._profile))
        if policy.can(self.own_id, MANAGE):
            duties += [commands.Confirm(node) for node in sorted(policy.unconfirmed - {self.own_id})]
        try:
            for duty in duties:
                await self._write(policy.space_id, duty)
        except OperitError as error:
            log.warning("Could not update the Space's log: %s", error)
            return error.code
        return None

    def _publish(self, policy: Policy) -> None:
        old = self.policy
        if old.space_id:
            for node_id in old.members | policy.members:
                if (standing := _standing(policy, node_id)) != _standing(old, node_id):
                    self._audit.record("membership_changed", node_id=node_id, result=standing)
            if old.space_id != policy.space_id:
                log.info("This device is now in the Space %r", policy.name)
                self._audit.record("space_changed", result=policy.space_id)
        self.current.publish(policy)
        self.changed.fire()

    def _report_void(self, old: ControlLog, new: ControlLog) -> None:
        for key in sorted(new.void() - old.void()):
            self._audit.record("control_void", actor=new.entries[key].author, reason=f"operation {key[:12]}")


def _add_valid(target: ControlLog, operations: Sequence[Signed]) -> list[OperitError]:
    problems = []
    for signed in operations:
        try:
            verify(signed)
            target.add(signed)
        except OperitError as problem:
            problems.append(problem)
    return problems[:16]


def _is_departure(entry: ControlEntry) -> bool:
    return isinstance(entry.command, _DEPARTURES) and not entry.rejection


def _has_admitted(target: ControlLog, node_id: str, source: str) -> bool:
    admissions = (entry.command for entry in target.entries.values() if entry.admits(node_id))
    return any(isinstance(each, commands.Admit) and each.source == source for each in admissions)


def _standing(policy: Policy, node_id: str) -> str:
    if member := policy.members.get(node_id):
        return member.role if member.connected else f"{member.role}, disconnected"
    return "not a member"
