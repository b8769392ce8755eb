"""Sending one peer what it lacks. The peer runs the same towards this node."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import trio

from operit.link.actors import Inbox
from operit.link.caller import Caller
from operit.link.errors import Code, OperitError, ungrouped
from operit.link.signal import Latest
from operit.store.operations import Clock, Operation, count_missing
from operit.store.pages import Page, first_missing, read_page
from operit.store.store import Store
from operit.sync.methods import Deliver, Delivery, GetClock, Probe
from operit.sync.pace import Pace
from operit.sync.progress import (
    Compared,
    ExchangeFailed,
    Holds,
    PeerState,
    Reached,
    Restarted,
    SyncMessage,
    clock_after,
)
from operit.sync.schedule import FRESH_BYTES, FRESH_OPERATIONS, MAX_DELIVERY_BYTES, PAGES_PER_ROUND, Backoff

# Waits until these may go to that peer. False if they have changed meanwhile, and are to be read again.
MaySend = Callable[[Sequence[Operation], str], Awaitable[bool]]

log = logging.getLogger(__name__)


class Exchange:
    """It does the waiting on the network, and reports what it learns to the sync service's inbox."""

    def __init__(
        self,
        peer: str,
        *,
        caller: Caller,
        store: Store,
        peers: Latest[Mapping[str, PeerState]],
        reports: Inbox[SyncMessage],
        may_send: MaySend,
    ) -> None:
        self._peer = peer
        self._caller = caller
        self._store = store
        self._peers = peers
        self._reports = reports
        self._may_send = may_send
        self._position = 0  # the peer has all of the local log up to here
        self._owes_completion = True
        self._pace = Pace()

    async def run(self, cycle_seconds: float) -> None:
        await self._reports.send(Restarted(self._peer))
        backoff = Backoff()
        probe_due = trio.current_time()
        while True:
            change = self._store.changed.next()
            try:
                if trio.current_time() >= probe_due:
                    await self._probe()
                    probe_due = trio.current_time() + cycle_seconds
                finished = await self._round()
            except OperitError as error:
                if error.code not in (Code.LINK_LOST, Code.NODE_UNREACHABLE):
                    log.warning("Sync with %s failed: %s", self._peer[:8], error)
                await self._reports.send(ExchangeFailed(self._peer, error))
                await trio.sleep(backoff.failed())
                probe_due = trio.current_time()
                continue
            backoff.succeeded()
            if finished:
                with trio.move_on_at(probe_due):
                    await change.wait()

    @property
    def _their_clock(self) -> Clock:
        return self._peers.value.get(self._peer, PeerState()).clock

    async def _probe(self) -> None:
        position, digest = self._store.state.position, self._store.state.digest()
        self._owes_completion = not await self._caller.call(Probe(digest))
        if self._owes_completion:
            clock = await self._caller.call(GetClock())
            await self._reports.send(
                Compared(self._peer, clock, count_missing(self._store.state.clock, clock))
            )
            position = await self._store.read(partial(first_missing, theirs=clock))
        await self._reach(position)

    async def _round(self) -> bool:
        """False if it stopped at the page cap, so that steady writing can't put off the next probe for ever."""
        following: list[Page] = []

        async def read_ahead(position: int) -> None:
            with suppress(OperitError):  # It mustn't stop the page before. Its own turn meets the failure.
                following.append(await self._page_after(position))

        for _ in range(PAGES_PER_ROUND):
            if self._position >= self._store.state.position:
                if self._owes_completion:
                    await self._caller.call(Deliver(Delivery([])))
                    self._owes_completion = False
                return True
            page = following.pop() if following else await self._page_after(self._position)
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    if page.position < self._store.state.position:
                        nursery.start_soon(read_ahead, page.position)
                    await self._deliver(page)
                    await self._reach(page.position)
        return False

    async def _page_after(self, position: int) -> Page:
        while True:
            page = await self._read_page(position)
            if await self._may_send(page.operations, self._peer):
                return page

    async def _read_page(self, position: int) -> Page:
        query = partial(read_page, theirs=self._their_clock, position=position)
        if self._store.state.position - position <= FRESH_OPERATIONS:
            return await self._store.peek(partial(query, max_bytes=FRESH_BYTES))
        return await self._store.read(partial(query, max_bytes=min(self._pace.allowance, MAX_DELIVERY_BYTES)))

    async def _deliver(self, page: Page) -> None:
        held = self._their_clock  # It may have got some of them from a third node meanwhile.
        operations = [each for each in page.operations if each.sequence > held.get(each.log, 0)]
        if not operations:
            return
        remaining, began = max(0, self._store.state.position - page.position), trio.current_time()
        frontier = await self._caller.call(Deliver(Delivery(operations, remaining)))
        self._pace.note_request(sum(page.sizes), trio.current_time() - began)
        await self._reports.send(Holds(self._peer, clock_after(operations) | frontier))
        self._owes_completion |= remaining > 0

    async def _reach(self, position: int) -> None:
        self._position = position
        await self._reports.send(Reached(self._peer, position))
