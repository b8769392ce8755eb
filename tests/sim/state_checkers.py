"""Checkers of a Space that has healed. They know the cables, and ask each node only what a user could."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import trio
from msgspec.structs import replace

from operit.api.chats import ListChats, ReadChat
from operit.api.files import ListFiles
from operit.api.pairing import ListPairings
from operit.api.settings import ListConfig, ListMemories
from operit.api.space import ListRoles, ReadControlLog
from operit.client.connection import gather
from operit.link.errors import OperitError
from operit.link.session import Session
from operit.link.signal import Signal
from operit.schedules.scheduler import Scheduler
from tests.sim.disks import Contents, has_data, never_brought_along
from tests.sim.history_checkers import Violation, require
from tests.sim.rot import check_erasures, check_rot

HEALING_SECONDS = 150  # the longest redial, then the longest sync backoff, twice over


@dataclass
class View:
    """One node's idea of its Space."""

    space: object
    members: dict
    roles: dict

    @classmethod
    async def of(cls, device):
        roles = {role.name: role.capabilities for role in await device(ListRoles())}
        return cls((await device.status()).space, await device.members(), roles)

    @property
    def policy(self):
        members = [(each.name, each.role, each.storage, each.disconnected) for each in self.members.values()]
        return self.space, members, self.roles

    def can(self, device, capability):
        return bool({capability, "*"}.intersection(self.roles.get(self.members[device.name].role, ())))

    def stores(self, device):
        return device.storage and self.can(device, "storage.provide")

    def is_connected(self, device):
        return device.name in self.members and not self.members[device.name].disconnected


class Survey:
    """Every node's view, and who should reach whom by those."""

    def __init__(self, space, views):
        self.space, self.views = space, views

    @classmethod
    async def of(cls, space):
        return cls(space, {device: await View.of(device) for device in space.devices})

    def together(self, a, b):
        return self.views[a].space.id == self.views[b].space.id

    def distances(self, start):
        view, found = self.views[start], {start: 0}
        for device in (queue := [start] if view.is_connected(start) else []):
            for other in self.space.neighbours(device):
                if other not in found and self.together(start, other) and view.is_connected(other):
                    found[other] = found[device] + 1
                    if view.can(other, "network.relay"):
                        queue.append(other)
        return found

    def groups(self):
        """The sets of storage members that data can flow among."""
        groups, left = [], [device for device, view in self.views.items() if view.stores(device)]
        while left:
            groups.append(group := [left.pop(0)])
            for device in group:
                reached = self.distances(device)
                group += [other for other in left if other in reached]
                left = [other for other in left if other not in reached]
        return groups


async def settled(space, *, thoroughly=False):
    """A survey that passes, as soon as one does. Past the deadline, the violation stands."""
    deadline, pause = trio.current_time() + HEALING_SECONDS, 0.1
    while True:
        await trio.sleep(pause := min(2 * pause, 5))
        try:
            await check_links(space)
            survey = await Survey.of(space)
            await check_policy(survey)
            check_routes(survey)
            check_erasures(space)
            await check_digests(survey)
            if thoroughly:
                await check_data(survey)
            return survey
        except (Violation, OperitError):
            if trio.current_time() > deadline:
                raise


async def check_links(space):
    for device in space.devices:
        down = [each.name for each in await device(ListPairings()) if not each.connected]
        require(not down, "routes", f"{device} has no link to {down}")


async def check_policy(survey):
    for link in survey.space.links:
        for a, b in (link, link[::-1]):
            ours, theirs = survey.views[a], survey.views[b]
            if survey.together(a, b):
                require(ours.policy == theirs.policy, "policy", f"{a} has {ours.policy}, {b} {theirs.policy}")
            elif b.name in ours.members:
                require(
                    await _may_stay_listed(survey, b), "policy", f"{b} is in another Space, but not to {a}"
                )


async def _may_stay_listed(survey, device):
    """A backup can be from before it joined. And docs/spaces.md gives the limit that an approval stands
    even if the applicant then fails to bring its Space along.
    """
    if survey.space.ledger.restored or device.id in never_brought_along(survey.views):
        return True
    return any((line.command, line.verdict) == ("merge", "void") for line in await device(ReadControlLog()))


def check_routes(survey):
    by_id = {device.id: device for device in survey.views}
    for device, view in survey.views.items():
        expected = {other.name: hops for other, hops in survey.distances(device).items()}
        found = {name: member.hops for name, member in view.members.items() if member.reachable}
        require(found == expected, "routes", f"{device} counts {found} hops, and the cables give {expected}")
        for target, hops in expected.items():
            path = [device]
            while len(path) <= hops and (member := survey.views[path[-1]].members.get(target)):
                step = by_id.get(member.next_peer)
                require(
                    step in survey.space.neighbours(path[-1]), "routes", f"{path} stops short of {target}"
                )
                path.append(step)
            require(path[-1].name == target, "routes", f"the way to {target} goes {path}")


async def _all_data(device):
    data = {
        "memories": {each.id: each.text for each in await device(ListMemories())},
        "settings": await device(ListConfig()),
        # Where no good copy is left, one device calls its own damaged and another has none.
        "files": [replace(file, presence=None) for file in await gather(device.node, ListFiles("files"))],
    }
    for summary in await gather(device.node, ListChats()):
        if summary.local:
            continue
        chat = summary.chat_id
        data[chat] = await device.describe(chat)
        data[f"messages of {chat}"] = await gather(device.node, ReadChat(chat, everything=True))
    return data


async def check_digests(survey):
    """Cheap enough to poll. It takes the product's word, so `check_data` follows."""
    for group in survey.groups():
        digests = {device: await device.digest() for device in group}
        require(len(set(digests.values())) == 1, "convergence", f"the digests differ: {digests}")


async def check_data(survey):
    ledger, disks = survey.space.ledger, {device: Contents(device) for device in survey.views}
    # A group that is cut off may still list a version that others have replaced, and let go.
    blobs = set().union(*(disk.blobs | disk.replaced_bodies for disk in disks.values()))
    if ledger.rotted_records:
        shown = [await _all_data(device) for group in survey.groups() for device in group]
        check_rot(survey.space, survey.groups(), disks, repr(shown))
    for group in survey.groups():
        data = await _all_data(group[0])
        for device in group[1:]:
            theirs = await _all_data(device)
            differing = sorted(key for key in data | theirs if data.get(key) != theirs.get(key))
            require(not differing, "convergence", f"{group[0]} and {device} differ in {differing}")
        for file in data["files"]:
            for device in group if file.available else ():
                body = (device.identity.runtime / "blobs" / file.digest).read_bytes()
                require(hashlib.sha256(body).hexdigest() == file.digest, "convergence", f"{file} is damaged")
        _check_writes_shown(ledger, group, data, [disks[device] for device in group], blobs)
    for write in ledger.owed_writes():
        kept = write.scope in ledger.maybe_deleted or any(write.mark in disk for disk in disks.values())
        kept = kept or ledger.has_rotted(write.mark)
        require(kept, "writes", f"{write.mark} was acknowledged, and is on no disk")
    for scope in sorted(ledger.deleted):
        require(any(scope in disk.erased for disk in disks.values()), "writes", f"{scope} is not deleted")


def _check_writes_shown(ledger, group, data, disks, blobs):
    shown = repr(data)
    erased = set().union(*(disk.erased for disk in disks))
    # A message's own record may have rotted beyond this group's mending, while the queue's still quotes it.
    held = {body for disk in disks for _, body in disk.changes} if ledger.rotted_records else set()
    beyond_mending = b"".join(original for _, original in ledger.rotted_records if original not in held)
    for write in ledger.owed_writes():
        if write.scope in erased:
            holders = [device for device in group if device.holds(write.mark)]
            require(not holders, "deletion", f"{write.mark} was deleted, and is on the disk of {holders}")
        elif any(write.mark in disk for disk in disks):
            # A queued message is shown once a turn has taken it, and not every device may run one.
            waiting = any(
                kind == "turn.queued" and write.mark.encode() in body for kind, body in disks[0].changes
            )
            kept = (
                write.replaceable
                or write.mark in shown
                or write.mark.encode() in beyond_mending
                or (waiting and (group[0], write.scope) not in ledger.tried)
            )
            require(kept, "writes", f"{write.mark} was acknowledged, and {group[0]} doesn't show it")
            require(not write.beats or write.beats not in shown, "writes", f"{write.beats} beat {write.mark}")
    for file in data["files"]:
        anywhere = file.digest in blobs or ledger.restored
        require(file.available or anywhere, "writes", f"the body of {file.path} is on no disk")


def check_containment(survey, marks):
    """`marks` has, for each group, the mark of something written there since all became quiet."""
    for group, mark in marks:
        strays = [device for device in survey.views if device not in group and device.holds(mark)]
        require(not strays, "containment", f"{mark} was written among {group}, and has reached {strays}")


async def watch_containment(space, device):
    """While a node itself says that it doesn't store, its data doesn't grow."""
    earlier = None
    while True:
        await trio.sleep(2 + 20 * device.world.disk_seconds)
        # Asking every node every time would be a sixth of all the requests in a simulation.
        is_meant_to_store = space.roles[device] not in ("courier", "edge") and device.storage
        if (is_meant_to_store and not space.ledger.policy_touched) or not has_data(device):
            earlier = None
            continue
        try:
            if not device.running or (await device.status()).storage:
                earlier = None
                continue
            era = device.runs, len(device.rotted), [line.id for line in await device(ReadControlLog())]
            if (await device.status()).storage:
                continue
        except OperitError:
            continue
        # The first look gives a turn that has just been stopped the time to record that.
        disk = Contents(device)
        amount = len(disk.changes), len(disk.blobs)
        if earlier and earlier[0] == era:
            require(earlier[1] in (None, amount), "containment", f"{device} gained data without storing")
        earlier = era, amount if earlier and earlier[0] == era else None


def tasks_of(device):
    for task in (tasks := [device.task]):
        tasks += [child for nursery in task.child_nurseries for child in nursery.child_tasks]
    return tasks


def census(device):
    """Its tasks by function, and the streams of its sessions."""
    counts = Counter()
    for task in tasks_of(device):
        awaited = [frame.f_code for frame, _ in task.iter_await_frames()]
        # A schedule's news waits a day for its maker's device, and a restart drops it.
        if (Scheduler._tell.__code__, Signal.until.__code__) in pairwise(awaited):
            continue
        # If both ends can dial, which has accepted their link is chance. Its other tasks are still counted.
        in_session = Session.run.__code__ in awaited
        counts[task.name] += not (in_session and task.name.endswith(".accept"))
        if task.coro.cr_code is Session._write.__code__:
            counts["streams"] += len(task.coro.cr_frame.f_locals["self"]._streams)
    return counts


async def steady_census(space):
    """The least of a few, since a probe or a redial may be under way."""
    least = {device: census(device) for device in space.devices}
    for _ in range(2):
        await trio.sleep(0.37)
        least = {device: counts & census(device) for device, counts in least.items()}
    return least


def check_nothing_left(used, fresh):
    """A node that has been through it all runs no more than one that has just started."""
    for device, counts in used.items():
        extra = dict(sorted((counts - fresh[device]).items()))
        require(not extra, "leaks", f"{device} still has {extra}")
