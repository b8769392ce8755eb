"""Fetching the file bodies that operations name, apart from the operations and outside any barrier.

One queue would make a note wait for a film. So small bodies have a lane of their own, where
they travel many to a request, and in the other lane a body gives way to any smaller one.
A body is taken from any storage member, nearest first: those on the way may not have it.
"""

import logging
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing, suppress
from itertools import islice

import trio

from operit.link.errors import Code, OperitError
from operit.link.signal import Signal
from operit.link.world import World
from operit.routing.reach import Reach
from operit.store.blob_upkeep import keep_in_step, patrol
from operit.store.blobs import Blobs
from operit.store.intake import Intake, write_small
from operit.store.room import room_in, size_on_disk
from operit.store.store import Store
from operit.store.wanted import Lane, Setback, Wanted
from operit.sync.downloads import download_large, download_small
from operit.sync.methods import MAX_SMALL_BLOBS
from operit.sync.pace import Pace
from operit.sync.schedule import Backoff

ROOM_POLL_SECONDS = 5
DISTRUST_SECONDS = 600
_MAX_BATCH_BYTES = 8 << 20  # An older node's batch may all be in memory at once.
_PAUSE_SECONDS = 5  # for each chunk, so that small bodies can slow a large one but never stop it
_WHAT = "shared files"

log = logging.getLogger(__name__)


def other_stores(reach: Reach) -> list[str]:
    """The storage members that can be reached, nearest first."""
    policy = reach.policy.value
    return [node for node, path in reach.routes.value.paths.items() if path and policy.stores(node)]


class BodySync:
    """Works through `Wanted`, and notes there how each try went."""

    def __init__(self, reach: Reach, store: Store, blobs: Blobs, wanted: Wanted, world: World) -> None:
        self._reach = reach
        self._store = store
        self._blobs = blobs
        self._wanted = wanted
        self._world = world
        self._pace = Pace()
        # An older node doesn't notice its own rot, and would send the same bad gigabytes at every try.
        self._distrusted_until: dict[tuple[str, str], float] = {}  # by (member, digest)
        self._shortfalls: dict[str, int] = {}  # the room that each skipped body needs

    @property
    def missing(self) -> int:
        return len(self._wanted.sizes)

    async def run(self, surroundings: Signal) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(keep_in_step, self._store, self._blobs, self._wanted)
            nursery.start_soon(patrol, self._store, self._blobs)
            nursery.start_soon(self._run_lane, Lane.SMALL, self._fetch_small)
            nursery.start_soon(self._run_lane, Lane.LARGE, self._fetch_large)
            nursery.start_soon(self._wait_for_room)
            while True:
                await surroundings.next().wait()
                self._wanted.retry(self._wanted.setbacks)

    async def _run_lane(self, lane: Lane, fetch: Callable[[dict[str, int]], Awaitable[None]]) -> None:
        wanted = self._wanted
        backoff = Backoff()
        while True:
            while wanted.due[lane]:
                await self._try(self._next_batch(lane), fetch)
            failed = [digest for digest in wanted.setbacks if Lane.of(wanted.sizes[digest]) is lane]
            if not failed:
                backoff.succeeded()
            with trio.move_on_after(backoff.failed() if failed else math.inf) as resting:
                await wanted.changed.until(lambda: wanted.due[lane])
            if resting.cancelled_caught:
                wanted.retry(failed)

    def _next_batch(self, lane: Lane) -> dict[str, int]:
        batch: dict[str, int] = {}
        allowance = min(self._pace.allowance, _MAX_BATCH_BYTES) if lane is Lane.SMALL else 0
        for digest, size in islice(self._wanted.due[lane].items(), MAX_SMALL_BLOBS):
            allowance -= size
            if batch and allowance < 0:
                break
            batch[digest] = size
        return batch

    async def _try(self, batch: dict[str, int], fetch: Callable[[dict[str, int]], Awaitable[None]]) -> None:
        with self._blobs.pinned(batch):
            try:
                await fetch(batch)
            except OperitError as error:
                log.warning("Could not store a shared file: %s", error)
                setback = Setback.NO_ROOM if error.code == Code.DISK_FULL else Setback.AWAY
                self._wanted.note_setback(batch, setback)
        if not batch.keys() <= self._wanted.sizes.keys():
            self._blobs.unsettled.fire()  # a file was removed while its body was on the way
        self._wanted.note_arrival(filter(self._blobs.holds, batch))

    async def _fetch_small(self, batch: dict[str, int]) -> None:
        """They aren't flushed: what a power cut spoils is found as rot is, and fetched again."""

        async def keep(found: dict[str, bytes]) -> None:
            paths = {digest: self._blobs.incoming_file(digest) for digest in found}
            bodies = {paths[digest]: data for digest, data in found.items()}
            await write_small(bodies, _WHAT, self._blobs, self._world)
            await self._blobs.keep(paths)

        lacking = await self._that_fit(batch)
        answered = set()
        for source in other_stores(self._reach):
            if not lacking:
                return
            try:
                await download_small(self._reach, source, lacking, self._pace, keep)
                answered.add(source)
            except OperitError as error:
                if error.code == Code.DISK_FULL:
                    raise
                self._report(source, error)
            lacking = {digest: size for digest, size in lacking.items() if not self._blobs.holds(digest)}
        self._give_up(lacking, answered)

    async def _fetch_large(self, batch: dict[str, int]) -> None:
        ((digest, size),) = batch.items()
        intake = Intake(digest, _WHAT, self._blobs, self._world)
        if not await self._that_fit({digest: size - await intake.size_so_far()}):
            return
        answered = set()
        for source in other_stores(self._reach):
            if not self._is_first(digest):
                return
            try:
                if await self._take_from(source, digest, size):
                    return
                answered.add(source)
            except OperitError as error:
                if error.code == Code.DISK_FULL:
                    await intake.discard()  # something else has filled the disk since
                    raise
                if error.code == Code.BLOB_MISSING:
                    answered.add(source)
                self._report(source, error)
        self._give_up(batch, answered)

    async def _take_from(self, source: str, digest: str, size: int) -> bool:
        """False if its copy is bad. True if the body is here now, or has given way to a smaller one."""
        gave_way = False

        async def while_first(chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
            nonlocal gave_way
            async for chunk in chunks:
                self._wanted.note_progress(digest)
                yield chunk
                # An older node keeps the line full, so every round trip for small ones would wait its turn.
                with trio.move_on_after(_PAUSE_SECONDS):
                    await self._wanted.changed.until(lambda: not self._wanted.due[Lane.SMALL])
                if not self._is_first(digest):
                    gave_way = True
                    return

        while trio.current_time() >= self._distrusted_until.get((source, digest), -math.inf):
            intake = Intake(digest, _WHAT, self._blobs, self._world)
            await intake.catch_up()
            resumed = intake.size > 0
            chunks = download_large(self._reach, source, digest, intake.size, size)
            async with aclosing(chunks), aclosing(while_first(chunks)) as wanted_chunks:
                await intake.take(wanted_chunks)
            if intake.hash.hexdigest() == digest:
                await intake.flush()
                await self._blobs.keep({digest: intake.path})
                return True
            if gave_way:
                return True
            await intake.discard()
            if not resumed:  # otherwise the fault may have been in the beginning, so it gets another try
                log.warning("%s sent a damaged body, %s.", self._reach.policy.value.name_of(source), digest)
                self._distrusted_until[source, digest] = trio.current_time() + DISTRUST_SECONDS
        return False

    async def _that_fit(self, sizes: dict[str, int]) -> dict[str, int]:
        """Those that there is room for now. Any that is too big even alone is skipped."""
        room = room_in(await self._blobs.disk_space())
        left = room
        fitting, skipped = {}, {}
        for digest, size in sizes.items():
            need = size_on_disk(size)
            if need > room:
                skipped[digest] = need
            elif need <= left:
                fitting[digest] = size
                left -= need
        if skipped.keys() - self._shortfalls.keys():
            log.warning("There is no room for some shared files. `operit file list` shows which.")
        for digest in fitting:
            self._shortfalls.pop(digest, None)
        self._shortfalls |= skipped
        self._wanted.note_setback(skipped, Setback.NO_ROOM)
        return fitting

    async def _wait_for_room(self) -> None:
        """Nothing announces that space was freed, and a lane's own retries grow too rare."""
        while True:
            await self._wanted.changed.until(lambda: self._shortfalls)
            await trio.sleep(ROOM_POLL_SECONDS)
            with suppress(OperitError):
                room = room_in(await self._blobs.disk_space())
                wanted = self._wanted.sizes
                self._shortfalls = {each: need for each, need in self._shortfalls.items() if each in wanted}
                if fitting := [digest for digest, need in self._shortfalls.items() if need <= room]:
                    self._wanted.retry(fitting)

    def _is_first(self, digest: str) -> bool:
        return next(iter(self._wanted.due[Lane.LARGE]), None) == digest

    def _give_up(self, digests: Collection[str], answered: set[str]) -> None:
        policy = self._reach.policy.value
        others = {node for node in policy.members if policy.stores(node)} - {self._reach.own_id}
        self._wanted.note_setback(digests, Setback.NOWHERE if others <= answered else Setback.AWAY)

    def _report(self, source: str, error: OperitError) -> None:
        if error.code not in (Code.BLOB_MISSING, Code.LINK_LOST, Code.NODE_UNREACHABLE):
            log.warning("Could not fetch a file from %s: %s", self._reach.policy.value.name_of(source), error)
