"""Getting bodies from one member, whichever version it runs."""

import hashlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from typing import TypeVar

import trio

from operit.link.errors import Code, OperitError, ungrouped
from operit.link.methods import Watch
from operit.routing.reach import Reach
from operit.sync.methods import ReadBlob, ReadSmallBlobs
from operit.sync.pace import Pace
from operit.sync.partners import require_storage

T = TypeVar("T")

SILENCE_SECONDS = 120
_CHECKED_BYTES_PER_SECOND = 10 << 20  # a slow disk's; the sender reads a body through before it sends any
_PARALLEL_READS = 64


async def download_small(
    reach: Reach,
    source: str,
    sizes: Mapping[str, int],
    pace: Pace,
    keep: Callable[[dict[str, bytes]], Awaitable[None]],
) -> None:
    """`keep` is given those that `source` has, by digest, while the rest are on their way."""
    lacking = set(sizes)

    async def take(bodies: Iterable[bytes]) -> None:
        arrived = {hashlib.sha256(data).hexdigest(): data for data in bodies}
        found = {digest: data for digest, data in arrived.items() if digest in lacking}
        lacking.difference_update(found)
        await keep(found)

    async def read_one(digest: str) -> None:
        try:
            async with limit, aclosing(download_large(reach, source, digest, 0, sizes[digest])) as chunks:
                data = b"".join([chunk async for chunk in chunks])
        except OperitError as error:
            if error.code not in (Code.BLOB_MISSING, Code.STORAGE_ERROR):
                raise
        else:
            await take([data])

    began = trio.current_time()
    try:
        async with aclosing(_watch(reach, source, ReadSmallBlobs(list(sizes)), pace)) as batches:
            async for bodies in batches:
                await take(bodies)
    except OperitError as error:
        if error.code != Code.UNKNOWN_METHOD:
            raise
        # An older node sends one body for each request, so many requests share a round trip.
        limit = trio.Semaphore(_PARALLEL_READS)
        with ungrouped():
            async with trio.open_nursery() as nursery:
                for digest in sizes:
                    nursery.start_soon(read_one, digest)
    pace.note_request(sum(sizes[digest] for digest in sizes.keys() - lacking), trio.current_time() - began)


async def download_large(
    reach: Reach, source: str, digest: str, offset: int, size: int
) -> AsyncGenerator[bytes, None]:
    """From `offset` on, a range at a time. An older node ignores the range, and sends all the rest.

    A body that is too short or too long just ends, and then fails its digest.
    """
    pace = Pace()
    start = offset
    patience = SILENCE_SECONDS + size / _CHECKED_BYTES_PER_SECOND
    while offset < size:
        request = ReadBlob(digest, offset, pace.allowance, continued=offset > start)
        began = trio.current_time()
        async with aclosing(_watch(reach, source, request, pace, patience)) as chunks:
            async for chunk in chunks:
                yield chunk
                offset += len(chunk)
                if offset > size:
                    return
        if offset < request.offset + pace.allowance:
            return
        pace.note_request(offset - request.offset, trio.current_time() - began)


async def _watch(
    reach: Reach, source: str, request: Watch[T], pace: Pace, patience: float = SILENCE_SECONDS
) -> AsyncGenerator[T, None]:
    """Heartbeats don't show that a member's disk hangs, so its silence has a limit of its own."""
    began = trio.current_time()
    async with reach.caller(source).watch(request) as items:
        deadline = began + patience
        while True:
            with trio.move_on_at(deadline) as waiting:
                item = await anext(items, None)
            if waiting.cancelled_caught:
                raise OperitError(Code.FILE_UNAVAILABLE, f"It sent nothing for {patience:.0f} s.")
            if item is None:
                return
            require_storage(reach, source)
            if item:
                yield item
                deadline = trio.current_time() + patience
            else:
                pace.note_answer(trio.current_time() - began)
