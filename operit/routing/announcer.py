"""The route table's actor: it announces this node's links, hears the others', and publishes the routes."""

import logging
import math

import msgspec
import trio

from operit.access.keys import DeviceKey, Signed
from operit.access.links import Links, PeerLink
from operit.api.rights import PAIRED
from operit.journal.audit import Audit
from operit.link.codec import encode
from operit.link.dispatch import Context, Emit, handler
from operit.link.errors import OperitError, ungrouped
from operit.link.methods import Watch, method
from operit.link.signal import Latest, Signal
from operit.link.supervise import run_one_each
from operit.link.world import World
from operit.routing.table import ANNOUNCEMENT, Announcement, Routes, RouteTable
from operit.space.commands import MAX_MEMBERS
from operit.space.policy import Policy

_INBOX_SIZE = 64
_OUTBID_SECONDS = 1  # two clones outbid each other for ever, so not as fast as they can

log = logging.getLogger(__name__)


def cycle_seconds(policy: Policy) -> int:
    """Each announcement crosses each link, so a longer cycle keeps a link's idle traffic level."""
    return max(30, 4 * len(policy.members))


class Passed(msgspec.Struct, frozen=True, array_like=True):
    signed: Signed
    remaining: int  # seconds of its lifetime


@method("routes.announcements", peers=PAIRED)
class WatchAnnouncements(Watch[list[Passed]]):
    """The newest of each member, then each newer one. Silent unless both are in this Space."""

    space_id: str


class Heard(msgspec.Struct, frozen=True):
    link: PeerLink
    announcements: list[Passed]


class Announcer:
    def __init__(
        self, key: DeviceKey, run_id: str, policy: Latest[Policy], links: Links, audit: Audit, world: World
    ) -> None:
        self.routes = Latest(Routes({key.node_id: ()}))
        self._key = key
        self._run_id = run_id
        self._policy = policy
        self._links = links
        self._audit = audit
        self._world = world
        self._table = RouteTable(key.node_id, policy.value.space_id)
        self._table_changed = Signal(policy)
        self._inbox, self._messages = trio.open_memory_channel[Heard | None](_INBOX_SIZE)
        self._announced: tuple[str, ...] | None = None
        self._announced_at = -math.inf
        self._number = 0

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._nudge_on, Signal(self._policy, self._links.changed))
            while True:
                due = self._update()
                with trio.move_on_at(due):
                    self._take(await self._messages.receive())
                # Routes are worked out once for a whole burst.
                for _ in range(self._messages.statistics().current_buffer_used):
                    self._take(self._messages.receive_nowait())

    async def follow(self, link: PeerLink) -> None:
        async def listen(space_id: str) -> None:
            async with link.caller.watch(WatchAnnouncements(space_id)) as batches:
                async for batch in batches:
                    await self._inbox.send(Heard(link, batch[: 2 * MAX_MEMBERS]))

        def shared_space() -> list[str]:
            policy = self._policy.value
            return [policy.space_id] if link.peer_id in policy.members else []

        with ungrouped():
            await run_one_each(shared_space, self._policy, listen)

    @handler
    async def watch(self, request: WatchAnnouncements, context: Context, emit: Emit[list[Passed]]) -> None:
        watchers_run = self._links.to(context.origin).run_id
        sent: dict[str, int] = {}
        while True:
            change = self._table_changed.next()
            batch = []
            if request.space_id == self._table.space_id and context.origin in self._policy.value.members:
                for node_id, held in self._table.held.items():
                    if sent.get(node_id) != held.announcement.number and held.heard_from != watchers_run:
                        sent[node_id] = held.announcement.number
                        remaining = max(0, math.ceil(held.expires_at - trio.current_time()))
                        batch.append(Passed(held.signed, remaining))
            if batch:
                await emit(batch)
            await change.wait()

    async def _nudge_on(self, changes: Signal) -> None:
        while True:
            change = changes.next()
            await self._inbox.send(None)
            await change.wait()

    def _take(self, message: Heard | None) -> None:
        policy = self._policy.value
        if policy.space_id != self._table.space_id:
            self._table, self._announced = RouteTable(self._key.node_id, policy.space_id), None
        if message is None:
            return
        link, now = message.link, trio.current_time()
        for passed in message.announcements:
            try:
                if self._table.hear(passed.signed, passed.remaining, link.run_id, policy, now):
                    self._table_changed.fire()
            except OperitError as error:
                self._audit.record("announcement_rejected", previous_hop=link.peer_id, reason=error.code)

    def _update(self) -> float:
        """Announce if that is due, publish the routes, and return when to do so again."""
        self._take(None)
        policy, now = self._policy.value, trio.current_time()
        # None while disconnected, so that no route leads here until this node knows that it is back.
        neighbours = self._links.live if policy.is_connected(self._key.node_id) else {}
        linked = tuple(sorted(filter(policy.is_connected, neighbours)))
        own = self._table.held.get(self._key.node_id)
        if own is None:
            due = now
        elif own.announcement.run_id != self._run_id:
            # Another run's announcement has outbid this one's. If that keeps happening, it is a clone's.
            due = self._announced_at + _OUTBID_SECONDS if own.returns else now
        else:
            # By the lifetime that was promised, since the cycle may have grown since.
            due = self._announced_at + own.announcement.lifetime / 3
        if linked != self._announced or now >= due:
            self._announce(linked, own.announcement.number + 1 if own else 0)
            due = now + cycle_seconds(policy)
        routes = self._table.routes(policy, linked, now)
        for node_id in set(routes.cloned).difference(self.routes.value.cloned):
            log.warning("%s", clone_warning(policy.name_of(node_id)))
        self.routes.publish(routes)
        return min(due, self._table.next_expiry(now))

    def _announce(self, linked: tuple[str, ...], at_least: int) -> None:
        policy, now = self._policy.value, trio.current_time()
        # Starting from the time, a new run seldom has to be shown its old numbers. This run never is, so it
        # counts on from its last, also in a Space that it has come back to after the clock was set back.
        number = self._number = max(self._number + 1, at_least or int(self._world.now() * 1000))
        announcement = Announcement(policy.space_id, self._run_id, number, 3 * cycle_seconds(policy), linked)
        self._table.hear(self._key.sign(ANNOUNCEMENT, encode(announcement)), math.inf, "", policy, now)
        self._announced, self._announced_at = linked, now
        self._table_changed.fire()


def clone_warning(name: str) -> str:
    return (
        f"The key of {name} is in use in two places at once, so its links keep dropping. A copied data folder "
        "does that. Stop one copy; to keep both machines, give one a new identity and pair it."
    )
