"""A right that was checked when a stream opened must hold for as long as it lasts."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from operit.link.errors import ungrouped
from operit.link.signal import Signal


@asynccontextmanager
async def guarded(check: Callable[[], object], changes: Signal) -> AsyncIterator[None]:
    """End the block with whatever `check` raises after a change."""

    async def keep_checking() -> None:
        while True:
            change = changes.next()
            check()
            await change.wait()

    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(keep_checking)
            yield
            nursery.cancel_scope.cancel()
